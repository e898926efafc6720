"""Draws from a model's samplers, and the scores of them that need no pretrained network."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import PIL.Image
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.store import evenly_spaced
from ..inference.description import SavedSampler
from ..inference.sampler import Sampler
from ..inference.translator import Translator
from ..modalities import Scores
from .grids import COLUMNS, sheet_of
from .split import Split
from .tiles import disjoint

_SCENES, _COARSE_SIDE, _DIRECTIONS = 256, 32, 64


class Drawn(NamedTuple):
    """Values at the stored size."""

    samples: Tensor
    conditions: Tensor | None
    real: Tensor
    """The reference image of each."""


class _Coarse(NamedTuple):
    """Small encoded images: draws, the same with the holes of the real images, and those images."""

    draws: Tensor
    with_holes: Tensor
    real: Tensor


def reference(split: Split, target: str, condition: str | None, most: int) -> list[int]:
    """The real images that draws are compared with, and take their conditions from. No two overlap."""
    return evenly_spaced(disjoint(split.stored, split.stored.having(target, *filter(None, [condition]))), most)


def draws(translator: Translator, sampler: SavedSampler, split: Split, scenes: list[int]) -> Iterator[Drawn]:
    """One for each scene, from the same codes every time."""
    source, done = Sampler(translator), 0
    codes = torch.from_numpy(source.noise(len(scenes)))
    for chunk in split.stored.chunks(scenes):
        given = split.stored.stack(chunk, sampler.condition) if sampler.condition else None
        samples = source.generate(sampler, codes[done : (done := done + len(chunk))], given, split.stored.size)
        yield Drawn(samples, given, split.stored.stack(chunk, sampler.target).to(samples.device))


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

    @cache
    def coarse(number: int, *scenes: int) -> _Coarse:
        kind, batches = kinds[samplers[number].target], []
        for drawn in draws(translator, samplers[number], split, list(scenes)):
            ours, real = kind.encode(drawn.samples).float().cpu(), kind.encode(drawn.real).float().cpu()
            batches.append([F.adaptive_avg_pool2d(x, _COARSE_SIDE) for x in (ours, kind.with_holes(ours, real), real)])
        return _Coarse(*map(torch.cat, zip(*batches, strict=True)))

    scores: dict[str, Scores] = {}
    for number, sampler in enumerate(samplers):
        if len(scenes := reference(split, sampler.target, sampler.condition, most)) > 1:
            images = coarse(number, *scenes)
            scores[sampler.name] = {"swd": sliced_wasserstein(images.with_holes, images.real)}
    if len(samplers) == 2 and len(pairs := reference(split, samplers[0].target, samplers[1].target, most)) > 1:
        # Without holes, since those of one real pair in both outputs would make them agree.
        first, second = coarse(0, *pairs), coarse(1, *pairs)
        scores[samplers[1].name]["agreement"] = agreement((first.draws, second.draws), (first.real, second.real))
    return scores


def sample_grid(translator: Translator, sampler: SavedSampler, split: Split) -> PIL.Image.Image:
    """Two rows of draws."""
    scenes = (reference(split, sampler.target, sampler.condition, 2 * COLUMNS) * 2 * COLUMNS)[: 2 * COLUMNS]
    kind = translator.description.modalities[sampler.target]
    pictures = torch.cat([kind.draw(drawn.samples) for drawn in draws(translator, sampler, split, scenes)])
    return sheet_of(pictures.chunk(2))
