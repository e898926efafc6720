"""Large images, a row of overlapping tiles at a time, so that memory does not grow with their height."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data.reading import starts
from ..data.store import BATCH_PIXELS, evenly_spaced
from ..networks.layers import BatchNorm, InstanceNorm

Window = tuple[slice, slice]


@contextmanager
def one_set_of_statistics(network: nn.Module) -> Iterator[bool]:
    """Norms keep the statistics of the first batch that they see, in place of each tile's own, which would make
    colours drift from tile to tile. It gives whether there are any such norms."""
    kept: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def normalise(layer: Any, inputs: tuple[Tensor], _: Tensor) -> Tensor:
        if layer not in kept:
            kept[layer] = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        variance, mean = kept[layer]
        return F.batch_norm(inputs[0], mean, variance, getattr(layer, "weight", None), getattr(layer, "bias", None))

    norms = [layer for layer in network.modules() if isinstance(layer, InstanceNorm | BatchNorm)]
    with ExitStack() as hooks:
        for layer in norms:
            hooks.enter_context(layer.register_forward_hook(normalise))
        yield bool(norms)


def _fade(window: slice, whole: int) -> Tensor:
    """Next to nothing near the edges that lie inside the image, where the network saw padding in place of pixels."""
    length = window.stop - window.start
    place = (torch.arange(length) + 0.5) / length
    return torch.sin(torch.pi * place.clamp(0 if window.start else 0.5, 1 if window.stop < whole else 0.5)) ** 4


def _starts(whole: int, side: int) -> list[int]:
    """Tiles overlap by a third or more. Where they can, they lie a multiple of 8 apart, to suit strided layers."""
    stride = max(1, 2 * side // 3)
    return starts(whole, side, stride // 8 * 8 or stride)


def tiled(
    network: nn.Module, run: Callable[[list[Window]], Tensor], size: tuple[int, int], tile: tuple[int, int]
) -> Iterator[Tensor]:
    """The output in strips from the top down, each as a batch of one. `run` puts windows through `network`."""
    height, width = map(min, tile, size)
    tops, lefts = _starts(size[0], height), _starts(size[1], width)
    rows = [[(slice(top, top + height), slice(left, left + width)) for left in lefts] for top in tops]
    batch = max(1, BATCH_PIXELS // (height * width))
    with one_set_of_statistics(network) as has_norms:
        if has_norms:
            run(
                [
                    rows[i][j]
                    for i, j in product(evenly_spaced(range(len(tops)), 4), evenly_spaced(range(len(lefts)), 4))
                ]
            )
        sums, weights = torch.zeros(1, height, size[1]), torch.zeros(height, size[1])
        for row, top, next_top in zip(rows, tops, [*tops[1:], size[0]], strict=True):
            for first in range(0, len(row), batch):
                outputs = run(windows := row[first : first + batch]).cpu()
                sums = sums if len(sums) == outputs.shape[1] else sums.repeat(outputs.shape[1], 1, 1)
                for (lines, columns), output in zip(windows, outputs, strict=True):
                    weight = _fade(lines, size[0])[:, None] * _fade(columns, size[1])
                    sums[..., columns] += output * weight
                    weights[:, columns] += weight
            done = next_top - top
            yield (sums[:, :done] / weights[:done])[None]
            sums, weights = (F.pad(part[..., done:, :], (0, 0, 0, done)) for part in (sums, weights))
