"""Read every scene once, on all cores, and write the shards."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError, listing
from ..hardware import cores
from ..modalities import Modality
from ..modalities.files import read_picture
from ..stored import write_json
from . import shards
from .config import DataConfig
from .layout import SPLITS, Scene, find_scenes, unmatched_hint
from .splits import hold_out

_ASPECT_TOLERANCE = 0.02


class _Read(NamedTuple):
    members: dict[str, bytes]
    measures: dict[str, Any]
    identity: dict[str, bytes]
    """A hash of each image that is detailed enough to be met only once."""
    problems: list[str]


def list_scenes(config: DataConfig, base: Path) -> list[Scene]:
    """The scenes of every source, with relative paths taken from `base`."""
    several = len(config.folders) > 1
    return [
        scene
        for source in config.folders
        for scene in find_scenes(
            base / Path(source.path).expanduser(),
            config.modalities,
            prefix=f"{source.prefix}/" if several else "",
            match=not source.unpaired,
        )
    ]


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
    notes += hold_out(scenes, config.hold_out)
    writers = {split: shards.SplitWriter(folder, split) for split in SPLITS}
    train: dict[str, dict[Path, Any]] = defaultdict(dict)
    held_out: dict[str, dict[Path, Any]] = defaultdict(dict)
    seen: dict[bytes, dict[str, Path]] = defaultdict(dict)
    problems = []
    with ProcessPoolExecutor(min(cores(), len(scenes))) as pool:
        results = pool.map(partial(_read, config), scenes, chunksize=8)
        for read, scene in zip(progress(results), scenes, strict=True):
            problems += read.problems
            if not problems:
                writers[scene.split].add(scene.name, read.members)
            for name, measure in read.measures.items():
                (train if scene.split == "train" else held_out)[name][scene.files[name]] = measure
            for name, identity in read.identity.items():
                seen[identity][scene.split] = scene.files[name]
    splits = {split: writer.finish() for split, writer in writers.items()}
    problems += [
        f"{paths['train']} (train) and {paths['test']} (test) are the same image, which would flatter the scores"
        for paths in seen.values()
        if "train" in paths and "test" in paths
    ]
    if problems:
        raise UserError(f"these files cannot be used:{listing(problems)}")
    modalities: dict[str, Any] = {name: _fit(config, name, train[name], held_out[name]) for name in config.modalities}
    manifest = shards.Manifest(size=config.size, modalities=modalities, splits=splits, notes=notes)
    write_json(folder / shards.MANIFEST, manifest.model_dump(mode="json"))
    return manifest


def _fit(config: DataConfig, name: str, train: dict[Path, Any], held_out: dict[Path, Any]) -> Modality:
    try:
        return config.modalities[name].fit(train, held_out)
    except UserError as error:
        raise UserError(f"data.modalities.{name}: {error}") from None


def _read(config: DataConfig, scene: Scene) -> _Read:
    read = _Read({}, {}, {}, [])
    shapes = {}
    for name, path in scene.files.items():
        modality = config.modalities[name]
        try:
            picture = read_picture(path)
            pixels = modality.resize(modality.pixels(picture), config.size)
            read.measures[name] = modality.measure(pixels, picture)
        except UserError as error:
            read.problems.append(f"{path} {error}")
            continue
        if modality.spatial:
            shapes[path] = picture.pixels.shape[:2]
        read.members[name] = shards.encode(pixels)
        if modality.kind == "image" and len(np.unique(pixels[::4, ::4, 0])) > 16:
            read.identity[name] = hashlib.sha1(name.encode() + read.members[name], usedforsecurity=False).digest()
    aspects = [width / height for height, width in shapes.values()]
    if aspects and max(aspects) / min(aspects) > 1 + _ASPECT_TOLERANCE:
        sizes = " and ".join(f"{path} ({width}×{height})" for path, (height, width) in shapes.items())
        read.problems.append(f"{sizes} differ in aspect ratio, so they cannot be aligned")
    return read
