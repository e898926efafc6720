"""Generate samples from a model's latent space, and give them the scores that need no pretrained network."""

from collections.abc import Iterator
from functools import cache
from itertools import cycle, islice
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

_MOST_SCENES = 256
_COARSE_SIDE = 32
"""Images are pooled to this side before they are scored."""
_PATCH_SIDE, _DIRECTIONS = 4, 64
"""The sliced Wasserstein distance projects patches of this side onto this many random directions."""


class Drawn(NamedTuple):
    """A batch of generated samples, as values (N, C, H, W) at the stored size."""

    samples: Tensor
    conditions: Tensor | None
    real: Tensor
    """The reference image of each sample."""


class _Coarse(NamedTuple):
    """Encoded images, pooled to `_COARSE_SIDE`."""

    samples: Tensor
    with_holes: Tensor
    """The samples, with the unknown pixels of the real images."""
    real: Tensor


def reference(split: Split, target: str, condition: str | None, most: int) -> list[int]:
    """Return the real images that samples are compared with, and take their conditions from. No two overlap."""
    modalities = [target, condition] if condition else [target]
    return evenly_spaced(disjoint(split.stored, split.stored.having(*modalities)), most)


def draws(translator: Translator, sampler: SavedSampler, split: Split, scenes: list[int]) -> Iterator[Drawn]:
    """Yield batches with one sample for each scene, from the same latent codes every time."""
    stored = split.stored
    codes = torch.from_numpy(Sampler(translator).noise(len(scenes)))
    start = 0
    for batch in stored.chunks(scenes):
        end = start + len(batch)
        inputs = {name: stored.stack(batch, name) for name in sampler.sources}
        samples = translator.predict(sampler, inputs, stored.size, noise=codes[start:end]).values
        conditions = inputs[sampler.condition] if sampler.condition else None
        yield Drawn(samples, conditions, stored.stack(batch, sampler.target).to(samples.device))
        start = end


def sliced_wasserstein(generated: Tensor, real: Tensor) -> float:
    """Return the sliced Wasserstein distance between the patches of two batches (N, C, H, W) of the same shape.

    It is the mean over three scales, along fixed random directions.
    """
    patch_values = generated.shape[1] * _PATCH_SIDE**2
    directions = torch.randn(_DIRECTIONS, patch_values, generator=torch.Generator().manual_seed(0))
    kernels = F.normalize(directions).view(_DIRECTIONS, -1, _PATCH_SIDE, _PATCH_SIDE).to(generated)

    def sorted_projections(images: Tensor, side: int) -> Tensor:
        projections = F.conv2d(F.adaptive_avg_pool2d(images, side), kernels, stride=_PATCH_SIDE)
        return projections.transpose(0, 1).flatten(1).sort().values  # (directions, patches)

    distances = [
        (sorted_projections(generated, side) - sorted_projections(real, side)).abs().mean()
        for side in (_COARSE_SIDE, _COARSE_SIDE // 2, _PATCH_SIDE)
    ]
    return float(torch.stack(distances).mean())


def agreement(generated: tuple[Tensor, Tensor], real: tuple[Tensor, Tensor]) -> float:
    """Score whether a sample's two modalities show one scene: 1 if they always do, and 0 if only by chance.

    For each sample, take the real pair that is nearest in the first modality.
    Then rank the sample among all samples by its distance to that pair in the second modality.
    """
    first_distances = torch.cdist(generated[0].flatten(1), real[0].flatten(1))  # (samples, real pairs)
    second_distances = torch.cdist(generated[1].flatten(1), real[1].flatten(1))
    to_nearest_pair = second_distances[:, first_distances.argmin(dim=1)]  # Column j is for the pair of sample j.
    wins_less_losses = (to_nearest_pair - to_nearest_pair.diagonal()).sign().sum()
    count = len(first_distances)
    return float(wins_less_losses / (count * (count - 1)))


def sample_scores(translator: Translator, split: Split, most: int = _MOST_SCENES) -> dict[str, Scores]:
    """Return each sampler's scores, by its name. One with fewer than two real scenes to compare with has none."""
    samplers = translator.description.samplers

    @cache
    def coarse(sampler_index: int, scenes: tuple[int, ...]) -> _Coarse:
        return _coarse_samples(translator, samplers[sampler_index], split, list(scenes))

    scores: dict[str, Scores] = {}
    for index, sampler in enumerate(samplers):
        scenes = reference(split, sampler.target, sampler.condition, most)
        if len(scenes) > 1:
            images = coarse(index, tuple(scenes))
            scores[sampler.name] = {"swd": sliced_wasserstein(images.with_holes, images.real)}
    if len(samplers) == 2:
        pairs = reference(split, samplers[0].target, samplers[1].target, most)
        if len(pairs) > 1:
            first, second = coarse(0, tuple(pairs)), coarse(1, tuple(pairs))
            # Without holes, since those of one real pair in both outputs would make them agree.
            score = agreement((first.samples, second.samples), (first.real, second.real))
            scores[samplers[1].name]["agreement"] = score
    return scores


def _coarse_samples(translator: Translator, sampler: SavedSampler, split: Split, scenes: list[int]) -> _Coarse:
    """Generate a sample for each scene, and keep it and its reference image at low resolution."""
    kind = translator.description.modalities[sampler.target]
    samples, with_holes, reals = [], [], []
    for batch in draws(translator, sampler, split, scenes):
        generated = kind.encode(batch.samples).float().cpu()
        real = kind.encode(batch.real).float().cpu()
        samples.append(F.adaptive_avg_pool2d(generated, _COARSE_SIDE))
        with_holes.append(F.adaptive_avg_pool2d(kind.with_holes(generated, real), _COARSE_SIDE))
        reals.append(F.adaptive_avg_pool2d(real, _COARSE_SIDE))
    return _Coarse(torch.cat(samples), torch.cat(with_holes), torch.cat(reals))


def sample_grid(translator: Translator, sampler: SavedSampler, split: Split) -> PIL.Image.Image:
    """Return a picture with two rows of samples. If there are too few scenes, their conditions are used again."""
    count = 2 * COLUMNS
    scenes = list(islice(cycle(reference(split, sampler.target, sampler.condition, count)), count))
    kind = translator.description.modalities[sampler.target]
    pictures = torch.cat([kind.draw(batch.samples) for batch in draws(translator, sampler, split, scenes)])
    return sheet_of(pictures.chunk(2))
