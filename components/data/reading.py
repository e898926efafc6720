"""One scene's files, checked and brought to the stored size."""

import hashlib
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from . import shards
from .config import DataConfig
from .scenes import Scene

_ASPECT_TOLERANCE = 0.02


class Read(NamedTuple):
    samples: dict[str, dict[str, bytes]]
    """The members of the scene or of each of its tiles, by the name to store them under."""
    measures: dict[str, Any]
    identity: dict[str, bytes]
    """A hash of each image that is detailed enough to be met only once."""
    size: tuple[int, int]
    problems: list[str]


def starts(length: int, window: int, stride: int) -> list[int]:
    """Where windows begin. The last is flush with the end."""
    return [*range(0, length - window, stride), max(0, length - window)]


def read_scene(config: DataConfig, scene: Scene) -> Read:
    decoded, problems = {}, []
    for name in scene.files:
        try:
            picture = scene.read(name)
            decoded[name] = config.modalities[name].pixels(picture), picture
        except UserError as error:
            problems.append(f"{scene.place(name)} {error}")
    shapes = {name: pixels.shape[:2] for name, (pixels, _) in decoded.items() if config.modalities[name].spatial}
    original = max(shapes.values(), default=config.stored_size)
    sizes = " and ".join(f"{scene.place(name)} ({width}×{height})" for name, (height, width) in shapes.items())
    aspects = [width / height for height, width in shapes.values()]
    if aspects and max(aspects) / min(aspects) > 1 + _ASPECT_TOLERANCE:
        problems.append(f"{sizes} differ in aspect ratio, so they cannot be aligned")
    if config.size == "native" and min(original) < config.tile:
        problems.append(f"{sizes}: smaller than a tile; lower `data.tile` from {config.tile}")

    read = Read({}, {}, {}, original, problems)
    for name, (pixels, picture) in decoded.items() if not problems else ():
        modality = config.modalities[name]
        pixels = modality.resize(pixels, original if config.size == "native" else config.size)
        try:
            read.measures[name] = modality.measure(pixels, picture)
        except UserError as error:
            problems.append(f"{scene.place(name)} {error}")
        if modality.kind == "image" and len(np.unique(pixels[::4, ::4, 0])) > 16:
            read.identity[name] = hashlib.sha1(name.encode() + pixels.tobytes(), usedforsecurity=False).digest()
        for ending, window in _windows(config, original).items():
            part = pixels[window] if modality.spatial else pixels
            read.samples.setdefault(scene.name + ending, {})[name] = shards.encode(part)
    return read


def _windows(config: DataConfig, size: tuple[int, int]) -> dict[str, tuple[slice, ...]]:
    if config.size != "native":
        return {"": ()}
    tile = config.tile
    corners = product(*(starts(side, tile, tile) for side in size))
    return {f"{shards.TILE}{top},{left}": np.s_[top : top + tile, left : left + tile] for top, left in corners}
