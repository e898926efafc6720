"""Bring a network's output to the size of the user's image."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

STRIP_VALUES = 2**22
"""The most values in a strip, unless one row has more."""


def resized(encoded: Tensor, size: tuple[int, int] | None) -> Tensor:
    """Resize a batch (N, C, H, W) to `size`, if that is given."""
    if size is None or size == encoded.shape[2:]:
        return encoded
    return F.interpolate(encoded, size, mode="bilinear", antialias=True)


def resized_in_strips(encoded: Tensor, size: tuple[int, int]) -> Iterator[Tensor]:
    """Yield `resized(encoded, size)` in strips from the top down, so that it is never all in memory."""
    _, channels, height, _ = encoded.shape
    rows = max(1, STRIP_VALUES // (channels * size[1]))
    if rows >= size[0]:
        yield resized(encoded, size)
        return
    # Resizing is linear, so resizing the identity gives each output row's weights on the input rows.
    identity = torch.eye(height, dtype=encoded.dtype, device=encoded.device)
    row_weights = resized(identity[None, None], (size[0], height))[0, 0]
    for weights in row_weights.split(rows):
        strip = (weights @ encoded).contiguous(memory_format=torch.channels_last)
        yield resized(strip, (len(weights), size[1]))
