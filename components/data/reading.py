"""Decode one scene's files, check them, and resize or tile them for the shards."""

from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from ..modalities.files import MAX_VALUES, Picture
from . import shards
from .config import DataConfig
from .scenes import Scene, printable
from .signatures import checksum, thumbnail

_ASPECT_TOLERANCE = 0.02


Samples = dict[str, dict[str, bytes]]
"""By sample name, each modality's `.npy` bytes. A scene is one sample, or one for each of its tiles."""


class DecodedScene(NamedTuple):
    """What reading a scene gives. If there are `problems`, the rest is incomplete."""

    samples: Samples
    measures: dict[str, Any]
    """By modality, the statistics that fitting it needs, such as a range of values or a set of classes."""
    signatures: dict[str, bytes]
    """A thumbnail of each image and a checksum of each label or depth map, unless it is blank."""
    size: tuple[int, int]
    """The height and width of its largest file."""
    problems: list[str]


def starts(length: int, window: int, stride: int) -> list[int]:
    """Return the offsets of sliding windows that cover `length`. The last window is flush with the end."""
    return [*range(0, length - window, stride), max(0, length - window)]


def read_scene(config: DataConfig, scene: Scene) -> DecodedScene:
    """Turn a scene's files into samples. Faults in the files are returned as `problems`, and not raised."""
    if printable(scene.name) != scene.name:
        misnamed = [f"{scene.place(name)} has a name that is not UTF-8; rename it" for name in scene.files]
        return DecodedScene({}, {}, {}, config.stored_size, misnamed)

    pictures: dict[str, Picture] = {}
    full_size: dict[str, np.ndarray] = {}
    problems = []
    for name in scene.files:
        try:
            pictures[name] = scene.read(name)
            full_size[name] = config.modalities[name].pixels(pictures[name])
        except UserError as error:
            problems.append(f"{scene.place(name)} {error}")
    shapes = {name: pixels.shape for name, pixels in full_size.items() if config.modalities[name].spatial}
    original_size = max((shape[:2] for shape in shapes.values()), default=config.stored_size)
    target_size = original_size if config.size == "native" else config.size
    problems += _shape_problems(config, scene, shapes, target_size)

    decoded = DecodedScene({}, {}, {}, original_size, problems)
    if problems:
        return decoded
    for name, original in full_size.items():
        modality = config.modalities[name]
        resized = modality.resize(original, target_size)
        try:
            decoded.measures[name] = modality.measure(resized, pictures[name])
        except UserError as error:
            decoded.problems.append(f"{scene.place(name)} {error}")
        if modality.spatial:
            signature = thumbnail(resized) if modality.kind == "image" else checksum(original)
            if signature:
                decoded.signatures[name] = signature
        for suffix, window in _windows(config, original_size).items():
            pixels = resized[window] if modality.spatial else resized
            decoded.samples.setdefault(scene.name + suffix, {})[name] = shards.encode(pixels)
    return decoded


def _shape_problems(
    config: DataConfig, scene: Scene, shapes: Mapping[str, tuple[int, ...]], target_size: tuple[int, int]
) -> list[str]:
    """Say why files of these shapes (H, W, C), by modality, cannot be stored at `target_size`."""
    problems = []
    files = " and ".join(f"{scene.place(name)} ({width}×{height})" for name, (height, width, _) in shapes.items())
    aspects = [width / height for height, width, _ in shapes.values()]
    if aspects and max(aspects) / min(aspects) > 1 + _ASPECT_TOLERANCE:
        problems.append(f"{files} differ in aspect ratio, so they cannot be aligned")
    if config.size == "native" and min(target_size) < config.tile:
        problems.append(f"{files}: smaller than a tile; lower `data.tile` from {config.tile}")
    height, width = target_size
    for name, (_, _, channels) in shapes.items():
        if height * width * channels > MAX_VALUES:
            problems.append(
                f"{scene.place(name)} has {channels} channels, too many to store at {width}×{height}; lower `data.size`"
            )
    return problems


def _windows(config: DataConfig, size: tuple[int, int]) -> dict[str, tuple[slice, ...]]:
    """Return the region of each sample of a scene, by the suffix of the sample's name."""
    if config.size != "native":
        return {"": np.s_[:, :]}
    height, width = size
    tile = config.tile
    corners = product(starts(height, tile, tile), starts(width, tile, tile))
    return {f"{shards.TILE}{top},{left}": np.s_[top : top + tile, left : left + tile] for top, left in corners}
