"""Read every scene once, on all cores, and write the shards."""

import math
import shutil
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any, BinaryIO

from ..errors import UserError, listing
from ..hardware import cores
from ..modalities import Modality
from ..stored import read_json, write_json
from . import shards
from .config import DataConfig
from .layouts.folders import unmatched_hint
from .leaks import check_leaks
from .reading import DecodedScene, Samples, read_scene
from .scenes import SPLITS, Scene
from .similarity import Signatures, find_links
from .splits import LEFT_OUT, check_groups, hold_out, missing_splits
from .workers import worker_pool

HOLD_OUT_RECORD = "hold_out.json"
_PIXELS_PER_TASK = 2**19
_MAX_SCENES_PER_TASK = 64


def prepare(
    config: DataConfig,
    scenes: Sequence[Scene],
    folder: Path,
    progress: Callable[[Iterable[Any]], Iterable[Any]] = iter,
    previous: Path | None = None,
) -> shards.Manifest:
    """Write `scenes` into the empty `folder`. Every unusable file is reported at once.

    `previous` is the folder of the shards that these replace. The scenes that were held out there stay held out.
    """
    for name in config.modalities:
        if not any(name in scene.files for scene in scenes if scene.split == "train"):
            raise UserError(f"data.modalities.{name}: no training scene has a file in a folder called '{name}'")
    check_groups(scenes, config.group_by)
    hint = unmatched_hint(scenes)
    notes = [hint] if hint else []
    writers = {split: shards.SplitWriter(folder, split) for split in SPLITS}
    holding_out = bool(missing_splits(scenes, config.hold_out))

    def write(scene: Scene, samples: Samples) -> None:
        if scene.split != LEFT_OUT:
            for name, members in samples.items():
                writers[scene.split].add(name, members)

    with tempfile.TemporaryFile(dir=folder) as spool_file, ExitStack() as stack:
        for writer in writers.values():
            stack.callback(writer.close)
        spool = _Spool(spool_file)
        usable: list[Scene] = []
        summaries: list[DecodedScene] = []  # One for each usable scene, without its samples.
        problems: list[str] = []
        for decoded, listed in zip(progress(_read_all(config, scenes)), scenes, strict=True):
            if decoded.problems:
                problems += decoded.problems
                continue
            if not usable:
                _check_disk_space(config, scenes, decoded, folder, copies=2 if holding_out else 1)
            scene = replace(listed)  # A copy, since holding it out changes its split.
            usable.append(scene)
            summaries.append(decoded._replace(samples={}))
            if problems and not config.skip_bad_files:
                continue  # This will fail, and reads on only to list every bad file.
            if holding_out and scene.split == "train":
                spool.add(scene, decoded.samples)
            else:
                write(scene, decoded.samples)
        _check_problems(config, usable, problems)

        signatures = Signatures(config, [summary.signatures for summary in summaries])
        notes += check_leaks(config, usable, signatures)
        if holding_out:
            notes += _hold_out(config, usable, signatures, folder, previous)
        for scene, samples in spool:
            write(scene, samples)
    splits = {split: writer.finish() for split, writer in writers.items()}
    if problems:
        notes.append(f"The scenes of these files were skipped:{listing(problems)}")

    originals: Any = "native" if config.size == "native" else _median_training_size(usable, summaries)
    modalities: dict[str, Any] = {name: _fit_modality(config, name, usable, summaries) for name in config.modalities}
    manifest = shards.Manifest(
        size=config.stored_size, originals=originals, modalities=modalities, splits=splits, notes=notes
    )
    write_json(folder / shards.MANIFEST, manifest.model_dump(mode="json"))
    return manifest


def _read_chunk(config: DataConfig, scenes: Sequence[Scene]) -> list[DecodedScene]:
    return [read_scene(config, scene) for scene in scenes]


def _read_all(config: DataConfig, scenes: Sequence[Scene]) -> Iterator[DecodedScene]:
    """Decode the scenes on all cores and yield them in order. Workers stay only a little ahead, to bound memory."""
    workers = min(cores(), len(scenes))
    if config.size == "native":
        chunk_size = 1
    else:
        chunk_size = min(math.ceil(_PIXELS_PER_TASK / math.prod(config.size)), _MAX_SCENES_PER_TASK)
    pending: deque[Future[list[DecodedScene]]] = deque()
    with worker_pool(workers) as pool:
        for start in range(0, len(scenes), chunk_size):
            pending.append(pool.submit(_read_chunk, config, scenes[start : start + chunk_size]))
            if len(pending) > 2 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


class _Spool:
    """Keeps samples in a file until their scenes' splits are known, so that nothing is decoded twice."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._index: list[tuple[Scene, dict[str, dict[str, int]]]] = []
        """Each scene, with the lengths of its members by sample name and modality, in the file's order."""

    def add(self, scene: Scene, samples: Samples) -> None:
        lengths = {}
        for name, members in samples.items():
            self._file.writelines(members.values())
            lengths[name] = {modality: len(data) for modality, data in members.items()}
        self._index.append((scene, lengths))

    def __iter__(self) -> Iterator[tuple[Scene, Samples]]:
        self._file.seek(0)
        for scene, lengths in self._index:
            samples = {}
            for name, members in lengths.items():
                samples[name] = {modality: self._file.read(length) for modality, length in members.items()}
            yield scene, samples


def _check_problems(config: DataConfig, usable: Sequence[Scene], problems: Sequence[str]) -> None:
    """Refuse bad files, unless they may be skipped and every modality still has a training file without them."""
    remaining_modalities = {name for scene in usable if scene.split == "train" for name in scene.files}
    can_skip = config.skip_bad_files and remaining_modalities == config.modalities.keys()
    if problems and not can_skip:
        advice = "fix them, or set `data.skip_bad_files: true`"
        raise UserError(f"these files cannot be used; {advice}:{listing(problems)}")


def _check_disk_space(
    config: DataConfig, scenes: Sequence[Scene], first: DecodedScene, folder: Path, copies: int
) -> None:
    """Fail early if the shards cannot fit on the disk. With the spool, there are two `copies` of the data.

    The estimate is a lower bound: each scene has at least one sample, like the first sample of the `first` scene.
    """
    sample = next(iter(first.samples.values()))
    file_counts = Counter(name for scene in scenes for name in scene.files)
    needed = 0
    for name, count in file_counts.items():
        if name in sample:
            needed += copies * count * len(sample[name])
        elif config.modalities[name].spatial:
            needed += copies * count * math.prod(config.stored_size)  # At least one byte for each pixel.
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise UserError(
            f"the shards need about {needed / 1e9:,.1f} GB while they are written, and the disk has "
            f"{free / 1e9:,.1f} GB free; lower `data.size`, or make room"
        )


def _hold_out(
    config: DataConfig, scenes: Sequence[Scene], signatures: Signatures, folder: Path, previous: Path | None
) -> list[str]:
    """Hold scenes out, record their splits, and return notes. An earlier record holds if its settings match."""
    settings = {"share": config.hold_out, "group_by": config.group_by}
    placed: dict[str, str] = {}
    if previous and (previous / HOLD_OUT_RECORD).is_file():
        record = read_json(previous / HOLD_OUT_RECORD)
        if record["settings"] == settings:
            placed = record["splits"]
    notes = hold_out(scenes, config.hold_out, config.group_by, find_links(scenes, signatures), placed)
    write_json(folder / HOLD_OUT_RECORD, {"settings": settings, "splits": dict(sorted(placed.items()))}, indent=None)
    return notes


def _median_training_size(scenes: Sequence[Scene], summaries: Sequence[DecodedScene]) -> tuple[int, int]:
    """Return the median height and the median width of the training files."""
    sizes = [summary.size for scene, summary in zip(scenes, summaries, strict=True) if scene.split == "train"]
    return median_low(height for height, _ in sizes), median_low(width for _, width in sizes)


def _fit_modality(
    config: DataConfig, name: str, scenes: Sequence[Scene], summaries: Sequence[DecodedScene]
) -> Modality:
    """Fit a modality's classes or range of values to the statistics of its files."""
    training: dict[Path, Any] = {}
    held_out: dict[Path, Any] = {}
    for scene, summary in zip(scenes, summaries, strict=True):
        if name in summary.measures and scene.split != LEFT_OUT:
            measures = training if scene.split == "train" else held_out
            measures[scene.place(name)] = summary.measures[name]
    try:
        if not training:
            raise UserError("all its files are too close to held-out scenes; give a test split, or set `hold_out: 0`")
        return config.modalities[name].fit(training, held_out)
    except UserError as error:
        raise UserError(f"data.modalities.{name}: {error}") from None
