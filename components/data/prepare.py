"""Read every scene once, on all cores, and write the shards."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from statistics import median_low
from typing import Any

from ..errors import UserError, listing
from ..hardware import cores
from ..modalities import Modality
from ..stored import write_json
from . import shards
from .config import DataConfig
from .layouts.folders import unmatched_hint
from .reading import Read, read_scene
from .scenes import SPLITS, Scene
from .splits import hold_out

_PIXELS_PER_TASK, _MOST_PER_TASK = 2**19, 64


def _read_some(config: DataConfig, scenes: Sequence[Scene]) -> list[Read]:
    return [read_scene(config, scene) for scene in scenes]


def _read_all(config: DataConfig, scenes: Sequence[Scene]) -> Iterator[Read]:
    """In order, and only a little ahead of the writer, so that memory stays bounded."""
    workers = min(cores(), len(scenes))
    step = 1 if config.size == "native" else min(math.ceil(_PIXELS_PER_TASK / math.prod(config.size)), _MOST_PER_TASK)
    ahead: deque[Future[list[Read]]] = deque()
    with ProcessPoolExecutor(workers) as pool:
        for start in range(0, len(scenes), step):
            ahead.append(pool.submit(_read_some, config, scenes[start : start + step]))
            if len(ahead) > 2 * workers:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()


def prepare(
    config: DataConfig,
    scenes: Sequence[Scene],
    folder: Path,
    progress: Callable[[Iterable[Any]], Iterable[Any]] = iter,
) -> shards.Manifest:
    """Write `scenes` into the empty `folder`. Every unusable file is reported at once."""
    for name in config.modalities:
        if not any(name in scene.files for scene in scenes if scene.split == "train"):
            raise UserError(f"data.modalities.{name}: no training scene has a file in a folder called '{name}'")
    notes = [hint] if (hint := unmatched_hint(scenes)) else []
    notes += hold_out(scenes, config.hold_out, config.group_by)
    writers = {split: shards.SplitWriter(folder, split) for split in SPLITS}
    train: dict[str, dict[Path, Any]] = defaultdict(dict)
    held_out: dict[str, dict[Path, Any]] = defaultdict(dict)
    seen: dict[bytes, dict[str, Path]] = defaultdict(dict)
    problems, sizes = [], []
    for read, scene in zip(progress(_read_all(config, scenes)), scenes, strict=True):
        problems += read.problems
        if read.problems:
            continue
        for name, members in read.samples.items() if config.skip_bad_files or not problems else ():
            writers[scene.split].add(name, members)
        for name, measure in read.measures.items():
            (train if scene.split == "train" else held_out)[name][scene.place(name)] = measure
        for name, identity in read.identity.items():
            seen[identity][scene.split] = scene.place(name)
        sizes += [read.size] if scene.split == "train" else []
    splits = {split: writer.finish() for split, writer in writers.items()}

    if problems and config.skip_bad_files and train.keys() == config.modalities.keys():
        notes.append(f"The scenes of these files were skipped:{listing(problems)}")
        problems = []
    advice = "mend them, or set `data.skip_bad_files: true`" if problems else "remove one of each"
    problems += [
        f"{paths['train']} (train) and {paths['test']} (test) are the same image, which would flatter the scores"
        for paths in seen.values()
        if "train" in paths and "test" in paths
    ]
    if problems:
        raise UserError(f"these files cannot be used; {advice}:{listing(problems)}")
    modalities: dict[str, Any] = {name: _fit(config, name, train[name], held_out[name]) for name in config.modalities}
    originals: Any = "native" if config.size == "native" else tuple(map(median_low, zip(*sizes, strict=True)))
    manifest = shards.Manifest(
        size=config.stored_size, originals=originals, modalities=modalities, splits=splits, notes=notes
    )
    write_json(folder / shards.MANIFEST, manifest.model_dump(mode="json"))
    return manifest


def _fit(config: DataConfig, name: str, train: dict[Path, Any], held_out: dict[Path, Any]) -> Modality:
    try:
        return config.modalities[name].fit(train, held_out)
    except UserError as error:
        raise UserError(f"data.modalities.{name}: {error}") from None
