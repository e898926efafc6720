"""Generate samples from a model's latent space, each beside a real image to compare it with."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import NamedTuple

import PIL.Image
import torch
from torch import Tensor

from ..data.store import evenly_spaced
from ..inference.description import SavedSampler
from ..inference.sampler import Sampler
from ..inference.translator import Translator
from .grids import COLUMNS, sheet_of
from .split import Split
from .tiles import disjoint


class Drawn(NamedTuple):
    """A batch of generated samples, as values (N, C, H, W) at the stored size."""

    samples: Tensor
    conditions: Tensor | None
    real: Tensor
    """The reference image of each sample."""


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


def sample_grid(translator: Translator, sampler: SavedSampler, split: Split) -> PIL.Image.Image:
    """Return a picture with two rows of samples. If there are too few scenes, their conditions are used again."""
    count = 2 * COLUMNS
    scenes = list(islice(cycle(reference(split, sampler.target, sampler.condition, count)), count))
    kind = translator.description.modalities[sampler.target]
    pictures = torch.cat([kind.draw(batch.samples) for batch in draws(translator, sampler, split, scenes)])
    return sheet_of(pictures.chunk(2))
