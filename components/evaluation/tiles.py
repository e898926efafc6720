"""Put together the tiles that `size: native` stores, into whole scenes. An entry that is not a tile is a scene."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..data.shards import TILE, Entry, read_member
from ..data.store import Store


def corner(entry: Entry) -> tuple[int, int]:
    """Return the top and left of a tile in its scene, which its name ends with."""
    _, _, position = entry.name.partition(TILE)
    if not position:
        return 0, 0
    top, left = position.split(",")
    return int(top), int(left)


def window(store: Store, index: int) -> tuple[slice, slice]:
    """Return the rows and columns that an entry covers in its scene."""
    top, left = corner(store.entries[index])
    height, width = store.size
    return slice(top, top + height), slice(left, left + width)


def scene_of(store: Store, index: int) -> int:
    """Identify an entry's scene by the index of its first tile. A name would not do: two scenes may share one."""
    while corner(store.entries[index]) != (0, 0):
        index -= 1
    return index


def by_scene(store: Store, indices: Iterable[int]) -> dict[int, list[int]]:
    """Group entries by `scene_of`."""
    scenes = defaultdict(list)
    scene_by_entry: dict[int, int] = {}  # Saves walking back to the first tile from every other.
    for index in indices:
        continues_previous = index - 1 in scene_by_entry and corner(store.entries[index]) != (0, 0)
        scene = scene_by_entry[index - 1] if continues_previous else scene_of(store, index)
        scene_by_entry[index] = scene
        scenes[scene].append(index)
    return dict(scenes)


def _overlap(store: Store, index: int) -> tuple[int, int]:
    """Return how many of a tile's first rows and columns are also in the tiles before it.

    Tiles lie side by side, except that the last of a row or column is moved back to end with the scene.
    """
    top, left = corner(store.entries[index])
    height, width = store.size
    return -top % height, -left % width


def disjoint(store: Store, indices: Iterable[int]) -> list[int]:
    """Drop the tiles that overlap an earlier one."""
    return [index for index in indices if _overlap(store, index) == (0, 0)]


def repeated_pixels(store: Store, indices: Sequence[int]) -> Tensor:
    """Return a mask (N, 1, H, W) of the pixels that an earlier tile also has. The rest cover each scene once."""
    mask = torch.zeros(len(indices), 1, *store.size, dtype=torch.bool)
    for tile, index in zip(mask, indices, strict=True):
        rows, columns = _overlap(store, index)
        tile[:, :rows] = True
        tile[:, :, :columns] = True
    return mask


def stitch(shards: Path, store: Store, tiles: Sequence[int], modality: str) -> np.ndarray:
    """Read a scene's pixels (H, W, C) from all of its tiles."""
    windows = [window(store, index) for index in tiles]
    first = read_member(shards, store.entries[tiles[0]], modality)
    height = max(rows.stop for rows, _ in windows)
    width = max(columns.stop for _, columns in windows)
    pixels = np.empty((height, width, first.shape[2]), first.dtype)
    for index, place in zip(tiles, windows, strict=True):
        pixels[place] = read_member(shards, store.entries[index], modality)
    return pixels
