"""One scene's files, checked and brought to the stored size."""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from ..modalities.files import MAX_VALUES
from . import shards
from .config import DataConfig
from .scenes import Scene, printable
from .signatures import checksum, thumbnail

_ASPECT_TOLERANCE = 0.02


class Read(NamedTuple):
    samples: dict[str, dict[str, bytes]]
    """The members of the scene or of each of its tiles, by the name to store them under."""
    measures: dict[str, Any]
    signatures: dict[str, bytes]
    """A thumbnail of each image and a checksum of each label or depth map, unless it is blank."""
    size: tuple[int, int]
    problems: list[str]


def starts(length: int, window: int, stride: int) -> list[int]:
    """Where windows begin. The last is flush with the end."""
    return [*range(0, length - window, stride), max(0, length - window)]


def read_scene(config: DataConfig, scene: Scene) -> Read:
    if printable(scene.name) != scene.name:
        misnamed = [f"{scene.place(name)} has a name that is not UTF-8; rename it" for name in scene.files]
        return Read({}, {}, {}, config.stored_size, misnamed)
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

    height, width = size = original if config.size == "native" else config.size
    for name in shapes:
        if math.prod(size) * (channels := decoded[name][0].shape[2]) > MAX_VALUES:
            problems.append(
                f"{scene.place(name)} has {channels} channels, too many to store at {width}×{height}; lower `data.size`"
            )

    read = Read({}, {}, {}, original, problems)
    for name, (full, picture) in decoded.items() if not problems else ():
        modality = config.modalities[name]
        pixels = modality.resize(full, size)
        try:
            read.measures[name] = modality.measure(pixels, picture)
        except UserError as error:
            problems.append(f"{scene.place(name)} {error}")
        if modality.spatial and (signature := thumbnail(pixels) if modality.kind == "image" else checksum(full)):
            read.signatures[name] = signature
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
