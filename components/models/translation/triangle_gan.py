"""Triangle GAN (Gan et al., 2017): matches three joint distributions of x and y, with no cycle loss.

They are the real pairs (x, y), and the two kinds of fake pair that come from unpaired images: (x', y) with x' from
`to_x`, and (x, y') with y' from `to_y`. D1, `critic_real`, tells real pairs from fakes. D2, `critic_side`, tells the
two kinds of fake apart, and never sees a real pair. Each step updates the discriminators and then the generators:

    D1:  critic_real = −log D1(x, y) − log(1 − D1(x', y)) − log(1 − D1(x, y'))
    D2:  critic_side = −log D2(x', y) − log(1 − D2(x, y'))
    G:   adversarial = −log D1(x', y) − log D1(x, y')
         sides       = −log D2(x, y') − log(1 − D2(x', y))
         paired      = |to_y(x) − y| + |to_x(y) − x| on the real pairs, which the paper does not have
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from pydantic import NonNegativeFloat
from torch import Tensor

from ...data.loader import BatchSpec
from ...networks.generators import Generator
from ..base import Batch, Phase, Route, Task, Terms
from ..config import Lambdas
from ..losses import summed_bce
from .base import PAPER_DATA, Translation, TranslationConfig
from .cyclegan import SMALL

Pair = tuple[Tensor, Tensor]
"""A batch (N, C, H, W) of x, and then one of y."""


class TriangleLambdas(Lambdas):
    """The weights of the generators' terms."""

    adversarial: NonNegativeFloat = 1
    sides: NonNegativeFloat = 1
    """The adversarial loss against D2."""
    paired: NonNegativeFloat = 0
    """A direct loss on the pairs, which the paper lacks."""


class TriangleConfig(TranslationConfig):
    """The settings of `triangle_gan`."""

    lambdas: TriangleLambdas = TriangleLambdas()


class JointSamples(NamedTuple):
    """A batch from each of the three joint distributions: (x, y), (x', y) and (x, y')."""

    real: Pair
    with_fake_x: Pair
    with_fake_y: Pair


def _detach(pair: Pair) -> Pair:
    x, y = pair
    return x.detach(), y.detach()


class TriangleGan(Translation[TriangleConfig, JointSamples]):
    """Two generators and two PatchGANs. Every step takes both pairs and unpaired images."""

    summary = "Both directions, from a few pairs and unpaired images, with no cycle."
    pair_use = "needed"
    schema = TriangleConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER_DATA, "size": 64, "batch_size": 64, "lr": 1e-4, "generator": {"type": "unet", "levels": 6}},
        "small": {**SMALL, "steps": 2000, "lambdas": {"paired": 30}},
    }

    def __init__(self, config: TriangleConfig, task: Task) -> None:
        super().__init__(config, task, config.generator)
        task.check_pairs(config.model)
        self.to_x = Generator(config.generator, self.y_modality, self.x_modality)
        self.critic_real = self.new_discriminator(config.critic, self.pair_channels)
        self.critic_side = self.new_discriminator(config.critic, self.pair_channels)

    def forward(self, batch: Batch) -> JointSamples:
        unpaired_x, unpaired_y = batch.unpaired[self.x_name], batch.unpaired[self.y_name]
        fake_x = self.x_modality.with_holes(self.to_x(unpaired_y), unpaired_x)
        fake_y = self.y_modality.with_holes(self.to_y(unpaired_x), unpaired_y)
        return JointSamples(
            real=(batch.paired[self.x_name], batch.paired[self.y_name]),
            with_fake_x=(fake_x, unpaired_y),
            with_fake_y=(unpaired_x, fake_y),
        )

    def discriminator_terms(self, samples: JointSamples) -> Terms:
        with_fake_x = _detach(samples.with_fake_x)
        with_fake_y = _detach(samples.with_fake_y)
        return {
            "critic_real": summed_bce(
                ones=[self.critic_real(*samples.real)],
                zeros=[self.critic_real(*with_fake_x), self.critic_real(*with_fake_y)],
            ),
            "critic_side": summed_bce(ones=[self.critic_side(*with_fake_x)], zeros=[self.critic_side(*with_fake_y)]),
        }

    def generator_terms(self, samples: JointSamples) -> Terms:
        (x, y), with_fake_x, with_fake_y = samples
        terms = {
            "adversarial": summed_bce(ones=[self.critic_real(*with_fake_x), self.critic_real(*with_fake_y)]),
            "sides": summed_bce(ones=[self.critic_side(*with_fake_y)], zeros=[self.critic_side(*with_fake_x)]),
        }
        if self.lambdas["paired"]:
            terms["paired"] = self.y_modality.distance(self.to_y(x), y) + self.x_modality.distance(self.to_x(y), x)
        return terms

    def phases(self) -> Sequence[Phase[JointSamples]]:
        return (
            Phase(("critic_real", "critic_side"), self.discriminator_terms),
            Phase(("to_y", "to_x"), self.generator_terms),
        )

    def routes(self) -> Sequence[Route]:
        return Route(self.x_name, self.y_name, "to_y"), Route(self.y_name, self.x_name, "to_x")

    def needs(self, step: int) -> BatchSpec:
        return BatchSpec(paired=True, unpaired=True)
