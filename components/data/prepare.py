"""Read every scene once, on all cores, and write the shards."""

import math
import shutil
import tempfile
from collections import Counter, defaultdict, deque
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
from .reading import Read, read_scene
from .scenes import SPLITS, Scene
from .similarity import Contents, find_links
from .splits import LEFT_OUT, check_groups, hold_out, missing_splits
from .workers import worker_pool

HOLD_OUT_RECORD = "hold_out.json"
_PIXELS_PER_TASK, _MOST_PER_TASK = 2**19, 64

Samples = dict[str, dict[str, bytes]]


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
    notes = [hint] if (hint := unmatched_hint(scenes)) else []
    writers = {split: shards.SplitWriter(folder, split) for split in SPLITS}
    holding_out = bool(missing_splits(scenes, config.hold_out))

    def write(scene: Scene, samples: Samples) -> None:
        for name, members in samples.items() if scene.split != LEFT_OUT else ():
            writers[scene.split].add(name, members)

    with tempfile.TemporaryFile(dir=folder) as file, ExitStack() as stack:
        for writer in writers.values():
            stack.callback(writer.close)
        spool = _Spool(file)
        usable: list[Scene] = []
        reads, problems = [], []
        for read, scene in zip(progress(_read_all(config, scenes)), scenes, strict=True):
            problems += read.problems
            if read.problems:
                continue
            if not usable:
                _check_room(config, scenes, read, folder, copies=2 if holding_out else 1)
            usable.append(replace(scene))
            reads.append(read._replace(samples={}))
            if config.skip_bad_files or not problems:
                (spool.add if holding_out and scene.split == "train" else write)(usable[-1], read.samples)
        left = {name for scene in usable if scene.split == "train" for name in scene.files}
        if problems and not (config.skip_bad_files and left == config.modalities.keys()):
            advice = "mend them, or set `data.skip_bad_files: true`"
            raise UserError(f"these files cannot be used; {advice}:{listing(problems)}")

        contents = Contents(config, [read.signatures for read in reads])
        notes += check_leaks(config, usable, contents)
        if holding_out:
            notes += _hold_out(config, usable, contents, folder, previous)
        for scene, samples in spool:
            write(scene, samples)
    splits = {split: writer.finish() for split, writer in writers.items()}
    if problems:
        notes.append(f"The scenes of these files were skipped:{listing(problems)}")

    sizes = [read.size for scene, read in zip(usable, reads, strict=True) if scene.split == "train"]
    originals: Any = "native" if config.size == "native" else tuple(map(median_low, zip(*sizes, strict=True)))
    modalities: dict[str, Any] = {name: _fit(config, name, usable, reads) for name in config.modalities}
    manifest = shards.Manifest(
        size=config.stored_size, originals=originals, modalities=modalities, splits=splits, notes=notes
    )
    write_json(folder / shards.MANIFEST, manifest.model_dump(mode="json"))
    return manifest


def _read_some(config: DataConfig, scenes: Sequence[Scene]) -> list[Read]:
    return [read_scene(config, scene) for scene in scenes]


def _read_all(config: DataConfig, scenes: Sequence[Scene]) -> Iterator[Read]:
    """In order, and only a little ahead of the writer, so that memory stays bounded."""
    workers = min(cores(), len(scenes))
    step = 1 if config.size == "native" else min(math.ceil(_PIXELS_PER_TASK / math.prod(config.size)), _MOST_PER_TASK)
    ahead: deque[Future[list[Read]]] = deque()
    with worker_pool(workers) as pool:
        for start in range(0, len(scenes), step):
            ahead.append(pool.submit(_read_some, config, scenes[start : start + step]))
            if len(ahead) > 2 * workers:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()


class _Spool:
    """Keeps samples in a file until their scenes' splits are known, so that nothing is decoded twice."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._lengths: list[tuple[Scene, dict[str, dict[str, int]]]] = []

    def add(self, scene: Scene, samples: Samples) -> None:
        lengths = {name: {key: self._file.write(data) for key, data in own.items()} for name, own in samples.items()}
        self._lengths.append((scene, lengths))

    def __iter__(self) -> Iterator[tuple[Scene, Samples]]:
        self._file.seek(0)
        for scene, lengths in self._lengths:
            yield scene, {name: {key: self._file.read(n) for key, n in own.items()} for name, own in lengths.items()}


def _check_room(config: DataConfig, scenes: Sequence[Scene], first: Read, folder: Path, copies: int) -> None:
    """Refuse at once if the shards cannot fit on the disk. A scene has at least one sample, or tile, like `first`'s."""
    sample = next(iter(first.samples.values()))
    files = Counter(name for scene in scenes for name in scene.files)
    least = {name: math.prod(config.stored_size) * modality.spatial for name, modality in config.modalities.items()}
    needed = copies * sum(count * (len(sample.get(name, b"")) or least[name]) for name, count in files.items())
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"the shards need about {needed / 1e9:,.1f} GB while they are written, and the disk has "
            f"{free / 1e9:,.1f} GB free; lower `data.size`, or make room"
        )


def _hold_out(
    config: DataConfig, scenes: Sequence[Scene], contents: Contents, folder: Path, previous: Path | None
) -> list[str]:
    """Hold scenes out, and record their splits. An earlier record counts if it was made under the same settings."""
    settings = {"share": config.hold_out, "group_by": config.group_by}
    placed: dict[str, str] = {}
    if previous and (previous / HOLD_OUT_RECORD).is_file():
        record = read_json(previous / HOLD_OUT_RECORD)
        placed = record["splits"] if record["settings"] == settings else {}
    notes = hold_out(scenes, config.hold_out, config.group_by, find_links(scenes, contents), placed)
    write_json(folder / HOLD_OUT_RECORD, {"settings": settings, "splits": dict(sorted(placed.items()))}, indent=None)
    return notes


def _fit(config: DataConfig, name: str, scenes: Sequence[Scene], reads: Sequence[Read]) -> Modality:
    measures: dict[str, dict[Path, Any]] = defaultdict(dict)
    for scene, read in zip(scenes, reads, strict=True):
        if name in read.measures and scene.split != LEFT_OUT:
            measures["train" if scene.split == "train" else "held out"][scene.place(name)] = read.measures[name]
    try:
        if not measures["train"]:
            raise UserError("all its files are too close to held-out scenes; give a test split, or set `hold_out: 0`")
        return config.modalities[name].fit(measures["train"], measures["held out"])
    except UserError as error:
        raise UserError(f"data.modalities.{name}: {error}") from None
