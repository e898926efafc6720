"""Triangle GAN (Gan et al., 2017): matches the distributions of real pairs and of both kinds of half-made pair."""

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


class TriangleLambdas(Lambdas):
    adversarial: NonNegativeFloat = 1
    sides: NonNegativeFloat = 1
    paired: NonNegativeFloat = 0
    """A direct loss on the pairs, which the paper lacks."""


class TriangleConfig(TranslationConfig):
    lambdas: TriangleLambdas = TriangleLambdas()


class Triangle(NamedTuple):
    """Each is x and then y."""

    real: Pair
    made_x: Pair
    made_y: Pair


class TriangleGan(Translation[TriangleConfig, Triangle]):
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
        self.to_x = Generator(config.generator, self.y, self.x)
        self.critic_real, self.critic_side = (
            self.new_discriminator(config.critic, self.x.encoded_channels + self.y.encoded_channels) for _ in range(2)
        )

    def forward(self, batch: Batch) -> Triangle:
        (x, y), (lone_x, lone_y) = ((part[self.x_name], part[self.y_name]) for part in (batch.paired, batch.unpaired))
        made_x, made_y = self.x.with_holes(self.to_x(lone_y), lone_x), self.y.with_holes(self.to_y(lone_x), lone_y)
        return Triangle((x, y), (made_x, lone_y), (lone_x, made_y))

    def discriminator_terms(self, t: Triangle) -> Terms:
        made_x, made_y = ([half.detach() for half in pair] for pair in (t.made_x, t.made_y))
        return {
            "critic_real": summed_bce(
                [self.critic_real(*t.real)], [self.critic_real(*made_x), self.critic_real(*made_y)]
            ),
            "critic_side": summed_bce([self.critic_side(*made_x)], [self.critic_side(*made_y)]),
        }

    def generator_terms(self, t: Triangle) -> Terms:
        terms = {
            "adversarial": summed_bce([self.critic_real(*t.made_x), self.critic_real(*t.made_y)], []),
            "sides": summed_bce([self.critic_side(*t.made_y)], [self.critic_side(*t.made_x)]),
        }
        if self.lambdas["paired"]:
            x, y = t.real
            terms["paired"] = self.y.distance(self.to_y(x), y) + self.x.distance(self.to_x(y), x)
        return terms

    def phases(self) -> Sequence[Phase[Triangle]]:
        return Phase(("critic_real", "critic_side"), self.discriminator_terms), Phase(
            ("to_y", "to_x"), self.generator_terms
        )

    def routes(self) -> Sequence[Route]:
        return Route(self.x_name, self.y_name, "to_y"), Route(self.y_name, self.x_name, "to_x")

    def needs(self, step: int) -> BatchSpec:
        return BatchSpec(paired=True, unpaired=True)
