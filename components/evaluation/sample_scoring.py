"""The scores of a model's samplers that need no pretrained backbone."""

from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..inference.description import SavedSampler
from ..inference.translator import Translator
from ..metrics.metric import OnSamplePairs, OnSamples
from ..metrics.table import methods_of
from ..modalities import Scores
from .sampling import draws, reference
from .split import Split

_MAX_SAMPLES = 256
_THUMBNAIL_SIDE = 32


class _Thumbnails(NamedTuple):
    """Encoded images (N, C, 32, 32)."""

    samples: Tensor
    samples_with_holes: Tensor
    """The same samples, with the holes of the real images."""
    real: Tensor


def _thumbnails(translator: Translator, sampler: SavedSampler, split: Split, scenes: list[int]) -> _Thumbnails:
    """Generate a sample for each of these real scenes, and shrink both."""
    target = translator.description.modalities[sampler.target]
    batches = []
    for batch in draws(translator, sampler, split, scenes):
        samples = target.encode(batch.samples).float().cpu()
        real = target.encode(batch.real).float().cpu()
        full_size = (samples, target.with_holes(samples, real), real)
        batches.append([F.adaptive_avg_pool2d(images, _THUMBNAIL_SIDE) for images in full_size])
    return _Thumbnails(*(torch.cat(field) for field in zip(*batches, strict=True)))


def sample_scores(translator: Translator, split: Split, max_samples: int = _MAX_SAMPLES) -> dict[str, Scores]:
    """Return each sampler's scores, by its name. One with fewer than two real scenes to compare with is left out."""
    modalities = translator.description.modalities
    samplers = translator.description.samplers

    @cache
    def thumbnails(sampler_index: int, scenes: tuple[int, ...]) -> _Thumbnails:
        return _thumbnails(translator, samplers[sampler_index], split, list(scenes))

    scores: dict[str, Scores] = {}
    for index, sampler in enumerate(samplers):
        scenes = tuple(reference(split, sampler.target, sampler.condition, max_samples))
        if len(scenes) > 1:
            images = thumbnails(index, scenes)
            methods = methods_of(modalities[sampler.target], OnSamples)
            scores[sampler.name] = {
                name: method.distance(images.samples_with_holes, images.real) for name, method in methods.items()
            }

    if len(samplers) == 2:
        pairs = tuple(reference(split, samplers[0].target, samplers[1].target, max_samples))
        if len(pairs) > 1:
            first, second = thumbnails(0, pairs), thumbnails(1, pairs)
            # Without holes, since those of one real pair in both outputs would make them agree.
            generated, real = (first.samples, second.samples), (first.real, second.real)
            for name, method in methods_of(modalities[samplers[1].target], OnSamplePairs).items():
                scores[samplers[1].name][name] = method.score(generated, real)
    return scores
