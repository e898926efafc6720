"""Whole scenes from the tiles that `size: native` stores. An entry that is no tile is a whole scene."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..data.shards import TILE, Entry, read_member
from ..data.store import Store


def corner(entry: Entry) -> tuple[int, int]:
    """The top and left of a tile in its scene."""
    top, left = (entry.name.partition(TILE)[2] or "0,0").split(",")
    return int(top), int(left)


def window(store: Store, index: int) -> tuple[slice, slice]:
    """The rows and columns that an entry covers in its scene."""
    (top, left), (height, width) = corner(store.entries[index]), store.size
    return slice(top, top + height), slice(left, left + width)


def scene_of(store: Store, index: int) -> int:
    """What identifies an entry's scene: the index of its first tile. Two scenes may have the same name."""
    while corner(store.entries[index]) != (0, 0):
        index -= 1
    return index


def by_scene(store: Store, indices: Iterable[int]) -> dict[int, list[int]]:
    """The entries, grouped under `scene_of`."""
    scenes = defaultdict(list)
    known: dict[int, int] = {}
    for index in indices:
        follows = index - 1 in known and corner(store.entries[index]) != (0, 0)
        known[index] = known[index - 1] if follows else scene_of(store, index)
        scenes[known[index]].append(index)
    return dict(scenes)


def _overlap(store: Store, index: int) -> tuple[int, int]:
    """How many of a tile's first rows and columns are also in the tiles before it.

    Tiles lie side by side, except that the last of a row or column is moved back to end with the scene.
    """
    (top, left), (height, width) = corner(store.entries[index]), store.size
    return -top % height, -left % width


def disjoint(store: Store, indices: Iterable[int]) -> list[int]:
    """The entries, less the tiles that overlap an earlier one."""
    return [index for index in indices if _overlap(store, index) == (0, 0)]


def repeated_pixels(store: Store, indices: Sequence[int]) -> Tensor:
    """A mask (N, 1, H, W) of the pixels that an earlier tile also has. The rest cover each scene exactly once."""
    mask = torch.zeros(len(indices), 1, *store.size, dtype=torch.bool)
    for tile, index in zip(mask, indices, strict=True):
        rows, columns = _overlap(store, index)
        tile[:, :rows] = tile[:, :, :columns] = True
    return mask


def stitch(shards: Path, store: Store, tiles: Sequence[int], modality: str) -> np.ndarray:
    """A scene's pixels (H, W, C), from all of its tiles."""
    windows = [window(store, index) for index in tiles]
    first = read_member(shards, store.entries[tiles[0]], modality)
    height, width = max(rows.stop for rows, _ in windows), max(columns.stop for _, columns in windows)
    pixels = np.empty((height, width, first.shape[2]), first.dtype)
    for index, place in zip(tiles, windows, strict=True):
        pixels[place] = read_member(shards, store.entries[index], modality)
    return pixels
