"""StackGAN++ (Zhang et al., 2018): one generator gives images at three scales, which are all trained together.

Each scale's discriminator has an unconditional head D(x) and a conditional head D(x, c). As in StackGAN, c is the mean
of the conditioning augmentation's Gaussian q, and c' is that for another image. Summed over the scales:

    D:  critic      = −2 log D(x) − log D(x, c) − log(1 − D(x, c')) − log(1 − D(fake)) − log(1 − D(fake, c))
    G:  adversarial = −log D(fake) − log D(fake, c)
        colour      = colour consistency with the next smaller scale

G also minimises kl = KL(q ‖ N(0, I)), once. D(x) counts twice because a mismatched image is still a real one.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ...networks.generators import Generator
from ...networks.latent import Discriminator
from ...networks.stacked import DOUBLINGS, TreeGenerator
from ..base import Phase, Task, Terms
from ..losses import sum_terms, summed_bce
from .conditional import (
    PAPER_STACKED,
    SMALL_STACKED,
    ConditionalConfig,
    ConditionalGan,
    ConditionedBatch,
    StackedLambdas,
    augmentation_kl,
    mismatched,
)

_HALVINGS = range(DOUBLINGS, -1, -1)
"""How many times each scale's height and width are halved, from the smallest scale to full size."""
_COVARIANCE_WEIGHT = 5


class StackGanPpLambdas(StackedLambdas):
    """Adds the weight of colour consistency."""

    colour: NonNegativeFloat = 0


class StackGanPpConfig(ConditionalConfig):
    """The settings of `stackgan_pp`."""

    lambdas: StackGanPpLambdas = StackGanPpLambdas()


class _TwoHeadedDiscriminator(nn.Module):
    """A conditional discriminator, `critic`, with an unconditional head, `plain`, on the same features."""

    def __init__(self, conditional: Discriminator) -> None:
        super().__init__()
        self.critic = conditional
        self.plain = nn.Linear(conditional.flat_features, 1)

    def forward(self, x: Tensor, *conditions: Tensor) -> list[Tensor]:
        """Return the unconditional logits (N, 1), and then the conditional logits for each of `conditions`."""
        features = self.critic.features(x)
        unconditional = self.plain(features).to(x.dtype)
        conditional = [self.critic.logits(features, condition) for condition in conditions]
        return [unconditional, *conditional]


def _colour_moments(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean (N, C) and covariance (N, C, C) of each image's pixels."""
    pixels = images.flatten(2)
    mean = images.mean((2, 3))
    centred = pixels - mean[..., None]
    return mean, centred @ centred.mT / centred.shape[2]


def colour_consistency_loss(coarse: Tensor, fine: Tensor) -> Tensor:
    """Return the squared error between the colour means and covariances of two scales. Only `fine` gets a gradient."""
    fine_mean, fine_covariance = _colour_moments(fine)
    coarse_mean, coarse_covariance = _colour_moments(coarse.detach())
    return F.mse_loss(fine_mean, coarse_mean) + _COVARIANCE_WEIGHT * F.mse_loss(fine_covariance, coarse_covariance)


class StackGanPp(ConditionalGan[StackGanPpConfig]):
    """The generator is `tree`, and `critics` holds the discriminators from the smallest scale to the largest."""

    summary = "StackGAN with its scales trained together, which is more stable."
    schema = StackGanPpConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER_STACKED, "ema": 0.999},
        "small": {**SMALL_STACKED, "steps": 1500, "lambdas": {"colour": 5}},
    }

    def __init__(self, config: StackGanPpConfig, task: Task) -> None:
        super().__init__(config, task)
        shape = self.generator_config("stackgan_pp")
        self.tree = TreeGenerator(shape, self.source.encoded_channels, self.target.encoded_channels)
        self.critics = nn.ModuleList(
            _TwoHeadedDiscriminator(self.new_discriminator(halvings)) for halvings in _HALVINGS
        )
        self.generator = Generator(shape, self.source, self.target, self.tree)

    def _generate(self, batch: ConditionedBatch) -> tuple[list[Tensor], Tensor]:
        """Return the images at each scale, and the detached condition c that the discriminators get."""
        condition_mean, _ = self.tree.augmentation.moments(batch.condition)
        fakes = [self.target.activate(image) for image in self.tree.images(batch.z, batch.condition)]
        return fakes, condition_mean.detach()

    def discriminator_terms(self, batch: ConditionedBatch) -> Terms:
        with torch.no_grad():
            fakes, condition = self._generate(batch)
        terms = []
        for discriminator, fake, halvings in zip(self.critics, fakes, _HALVINGS, strict=True):
            real = batch.downsampled_real(halvings)
            real_alone, real_matched, real_mismatched = discriminator(real, condition, mismatched(condition))
            fake_alone, fake_matched = discriminator(fake, condition)
            loss = summed_bce(
                ones=[real_alone, real_alone, real_matched],
                zeros=[real_mismatched, fake_alone, fake_matched],
            )
            terms.append({"critic": loss})
        return sum_terms(terms)

    def generator_terms(self, batch: ConditionedBatch) -> Terms:
        fakes, condition = self._generate(batch)
        fake_logits = []
        for discriminator, fake in zip(self.critics, fakes, strict=True):
            fake_logits += discriminator(fake, condition)
        terms = [
            {"adversarial": summed_bce(ones=fake_logits)},
            {"kl": augmentation_kl(self.tree.augmentation, batch.condition)},
        ]
        for coarse, fine in pairwise(fakes):
            terms.append({"colour": colour_consistency_loss(coarse, fine)})
        return sum_terms(terms)

    def phases(self) -> Sequence[Phase[ConditionedBatch]]:
        return Phase(("critics",), self.discriminator_terms), Phase(("tree",), self.generator_terms)
