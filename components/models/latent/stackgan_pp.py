"""StackGAN++ (Zhang et al., 2018): one generator gives three sizes, each with a critic, and all train together."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ...networks.generators import Generator
from ...networks.latent import Discriminator
from ...networks.stacked import Tree
from ..base import Phase, Task, Terms
from ..losses import sum_terms, summed_bce
from .conditional import (
    PAPER_STACKED,
    SMALL_STACKED,
    Conditional,
    ConditionalConfig,
    Given,
    StackedLambdas,
    augmentation_kl,
)


class StackGanPpLambdas(StackedLambdas):
    colour: NonNegativeFloat = 0


class StackGanPpConfig(ConditionalConfig):
    lambdas: StackGanPpLambdas = StackGanPpLambdas()


class _TwoHeads(nn.Module):
    def __init__(self, critic: Discriminator) -> None:
        super().__init__()
        self.critic, self.plain = critic, nn.Linear(critic.inner, 1)

    def forward(self, x: Tensor, *conditions: Tensor) -> list[Tensor]:
        """The unconditional logit, and then one for each condition."""
        features = self.critic.trunk(x)[-1]
        return [self.plain(features).to(x.dtype), *(self.critic.judge(features, given) for given in conditions)]


def colour_gap(coarse: Tensor, fine: Tensor) -> Tensor:
    """Between the means, and between the covariances, of each scene's channels."""

    def moments(x: Tensor) -> tuple[Tensor, Tensor]:
        centred = x.flatten(2) - (mean := x.mean((2, 3)))[..., None]
        return mean, centred @ centred.mT / centred.shape[2]

    (mean, covariance), (wanted_mean, wanted_covariance) = moments(fine), moments(coarse.detach())
    return F.mse_loss(mean, wanted_mean) + 5 * F.mse_loss(covariance, wanted_covariance)


class StackGanPp(Conditional[StackGanPpConfig]):
    summary = "StackGAN with its sizes trained together, which is steadier."
    schema = StackGanPpConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER_STACKED, "ema": 0.999},
        "small": {**SMALL_STACKED, "steps": 1500, "lambdas": {"colour": 5}},
    }

    def __init__(self, config: StackGanPpConfig, task: Task) -> None:
        super().__init__(config, task)
        shape = self.shape("stackgan_pp")
        self.tree = Tree(shape, self.given.encoded_channels, self.kind.encoded_channels)
        self.critics = nn.ModuleList(_TwoHeads(self.new_discriminator(halvings)) for halvings in (2, 1, 0))
        self.generator = Generator(shape, self.given, self.kind, self.tree)

    def _fakes(self, g: Given) -> tuple[list[Tensor], Tensor]:
        """The images, and the condition as the critics get it."""
        mean, _ = self.tree.augmentation.moments(g.condition)
        return [self.kind.activate(image) for image in self.tree.images(g.z, g.condition)], mean.detach()

    def discriminator_terms(self, g: Given) -> Terms:
        with torch.no_grad():
            fakes, mean = self._fakes(g)
        terms = []
        for critic, fake, halvings in zip(self.critics, fakes, (2, 1, 0), strict=True):
            plain, matched, mismatched = critic(g.shrunk(halvings), mean, mean.roll(1, 0))
            terms.append({"critic": summed_bce([plain, plain, matched], [mismatched, *critic(fake, mean)])})
        return sum_terms(terms)

    def generator_terms(self, g: Given) -> Terms:
        fakes, mean = self._fakes(g)
        logits = [head for critic, fake in zip(self.critics, fakes, strict=True) for head in critic(fake, mean)]
        terms = {"adversarial": summed_bce(logits, []), "kl": augmentation_kl(self.tree.augmentation, g.condition)}
        return sum_terms([terms, *({"colour": colour_gap(*scales)} for scales in pairwise(fakes))])

    def phases(self) -> Sequence[Phase[Given]]:
        return Phase(("critics",), self.discriminator_terms), Phase(("tree",), self.generator_terms)
