"""Run a network over a large image, a row of overlapping tiles at a time, so that memory does not grow with height."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.reading import starts
from ..data.store import BATCH_PIXELS, evenly_spaced
from ..modalities import Modality

Window = tuple[slice, slice]
"""The rows and columns of a tile."""

_CALIBRATION_GRID = 4
"""The calibration batch has up to this many rows and columns of tiles."""
_STRIDE_MULTIPLE = 8
"""Where they can, tiles lie a multiple of this apart, to suit strided layers."""


@dataclass(frozen=True)
class LazyValues:
    """Stands in for an image's values (1, C, H, W), converting only the tile that is asked for to save memory."""

    kind: Modality
    pixels: np.ndarray
    """(H, W, C)."""

    @property
    def shape(self) -> tuple[int, int, int, int]:
        height, width, channels = self.pixels.shape
        return 1, channels, height, width

    def __getitem__(self, index: tuple[int, slice, slice, slice]) -> Tensor:
        _, channels, rows, columns = index
        return self.kind.to_values(self.pixels[rows, columns])[channels]


def tiled(
    run: Callable[[list[Window]], Tensor], size: tuple[int, int], tile: tuple[int, int], *, calibrate: bool = False
) -> Iterator[Tensor]:
    """Yield the blended output for an image of `size`, in strips (1, C, rows, W) from the top down.

    `run` gives the network's output (N, C, h, w) for a batch of windows.
    With `calibrate`, its first batch is spread over the whole image, for norms to take their statistics from.
    """
    height, width = size
    tile_height, tile_width = map(min, tile, size)
    tops, lefts = _tile_starts(height, tile_height), _tile_starts(width, tile_width)
    batch_size = max(1, BATCH_PIXELS // (tile_height * tile_width))

    def window(top: int, left: int) -> Window:
        return slice(top, top + tile_height), slice(left, left + tile_width)

    if calibrate:
        some_tops, some_lefts = evenly_spaced(tops, _CALIBRATION_GRID), evenly_spaced(lefts, _CALIBRATION_GRID)
        run([window(top, left) for top in some_tops for left in some_lefts])

    # Weighted sums over the current row of tiles. The first output says how many channels they need.
    sums = torch.zeros(1, tile_height, width)
    weights = torch.zeros(tile_height, width)
    for top, next_top in zip(tops, [*tops[1:], height], strict=True):
        for first in range(0, len(lefts), batch_size):
            windows = [window(top, left) for left in lefts[first : first + batch_size]]
            outputs = run(windows).cpu()
            if len(sums) != outputs.shape[1]:
                sums = sums.repeat(outputs.shape[1], 1, 1)
            for (rows, columns), output in zip(windows, outputs, strict=True):
                weight = _blend_weights(rows, height)[:, None] * _blend_weights(columns, width)
                sums[..., columns] += output * weight
                weights[:, columns] += weight
        finished = next_top - top
        yield (sums[:, :finished] / weights[:finished])[None]
        sums, weights = _shift_up(sums, finished), _shift_up(weights, finished)


def _tile_starts(image_side: int, tile_side: int) -> list[int]:
    """Return where tiles start along one axis, so that they overlap by a third or more."""
    stride = max(1, 2 * tile_side // 3)
    if stride >= _STRIDE_MULTIPLE:
        stride -= stride % _STRIDE_MULTIPLE
    return starts(image_side, tile_side, stride)


def _blend_weights(span: slice, image_side: int) -> Tensor:
    """Return a tile's weights along one axis.

    They fall to almost 0 at an edge that lies inside the image, where the network saw padding in place of pixels.
    They stay at 1 towards an edge of the image.
    """
    length = span.stop - span.start
    position = (torch.arange(length) + 0.5) / length
    lowest = 0.5 if span.start == 0 else 0
    highest = 0.5 if span.stop >= image_side else 1
    return torch.sin(torch.pi * position.clamp(lowest, highest)) ** 4


def _shift_up(buffer: Tensor, rows: int) -> Tensor:
    """Drop the first rows, and add as many rows of zeros at the bottom."""
    return F.pad(buffer[..., rows:, :], (0, 0, 0, rows))
