"""Draws from a model's samplers, and the scores of them that need no pretrained network."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import PIL.Image
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.store import spread
from ..inference.description import SavedSampler
from ..inference.sampler import Sampler
from ..inference.translator import Translator
from ..modalities import Scores
from .grids import COLUMNS, sheet_of
from .scoring import Split

_SCENES, _COARSE_SIDE, _DIRECTIONS = 256, 32, 64


class Drawn(NamedTuple):
    """Values at the stored size."""

    samples: Tensor
    conditions: Tensor | None


def reference(split: Split, target: str, condition: str | None, most: int) -> list[int]:
    """The real scenes that draws are compared with, and take their conditions from."""
    return spread(split.stored.having(target, *filter(None, [condition])), most)


def draws(translator: Translator, sampler: SavedSampler, split: Split, scenes: list[int]) -> Iterator[Drawn]:
    """One for each scene, from the same codes every time."""
    source, done = Sampler(translator), 0
    codes = torch.from_numpy(source.noise(len(scenes)))
    for chunk in split.stored.chunks(scenes):
        given = split.stored.stack(chunk, sampler.condition) if sampler.condition else None
        yield Drawn(
            source.generate(sampler, codes[done : (done := done + len(chunk))], given, split.stored.size), given
        )


def sliced_wasserstein(ours: Tensor, theirs: Tensor) -> float:
    """Between the 4×4 patches of two equally large batches, at three scales, along fixed random directions."""
    directions = torch.randn(_DIRECTIONS, ours.shape[1] * 16, generator=torch.Generator().manual_seed(0))
    kernels = F.normalize(directions).view(_DIRECTIONS, -1, 4, 4).to(ours)
    distances = []
    for side in (_COARSE_SIDE, _COARSE_SIDE // 2, 4):
        a, b = (
            F.conv2d(F.adaptive_avg_pool2d(x, side), kernels, stride=4).transpose(0, 1).flatten(1)
            for x in (ours, theirs)
        )
        distances.append((a.sort().values - b.sort().values).abs().mean())
    return float(torch.stack(distances).mean())


def agreement(ours: tuple[Tensor, Tensor], real: tuple[Tensor, Tensor]) -> float:
    """Whether two outputs show one scene. For each draw, take the real pair that is nearest to its first output, and
    rank its second among all draws' by nearness to that pair: 1 if it always comes first, and 0 if by chance."""
    first, second = (torch.cdist(a.flatten(1), b.flatten(1)) for a, b in zip(ours, real, strict=True))
    to_chosen = second[:, first.argmin(1)]
    return float((to_chosen - to_chosen.diagonal()).sign().sum() / (len(first) * (len(first) - 1)))


def sample_scores(translator: Translator, split: Split, most: int = _SCENES) -> dict[str, Scores]:
    """By sampler. One with fewer than two real scenes to compare with has none."""
    kinds, samplers = translator.description.modalities, translator.description.samplers

    def coarse(name: str, batches: Iterator[Tensor]) -> Tensor:
        return torch.cat(
            [F.adaptive_avg_pool2d(kinds[name].encode(values).float().cpu(), _COARSE_SIDE) for values in batches]
        )

    @cache
    def both(number: int, *scenes: int) -> tuple[Tensor, Tensor]:
        sampler = samplers[number]
        real = (split.stored.stack(chunk, sampler.target) for chunk in split.stored.chunks(scenes))
        ours = (drawn.samples for drawn in draws(translator, sampler, split, list(scenes)))
        return coarse(sampler.target, ours), coarse(sampler.target, real)

    scores: dict[str, Scores] = {
        sampler.name: {"swd": sliced_wasserstein(*both(number, *scenes))}
        for number, sampler in enumerate(samplers)
        if len(scenes := reference(split, sampler.target, sampler.condition, most)) > 1
    }
    if len(samplers) == 2 and len(pairs := spread(split.stored.having(*(s.target for s in samplers)), most)) > 1:
        (first, real_first), (second, real_second) = both(0, *pairs), both(1, *pairs)
        scores[samplers[1].name]["agreement"] = agreement((first, second), (real_first, real_second))
    return scores


def sample_grid(translator: Translator, sampler: SavedSampler, split: Split) -> PIL.Image.Image:
    """Two rows of draws."""
    scenes = (reference(split, sampler.target, sampler.condition, 2 * COLUMNS) * 2 * COLUMNS)[: 2 * COLUMNS]
    kind = translator.description.modalities[sampler.target]
    pictures = torch.cat([kind.draw(drawn.samples) for drawn in draws(translator, sampler, split, scenes)])
    return sheet_of(pictures.chunk(2))
