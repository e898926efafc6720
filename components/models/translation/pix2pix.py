"""pix2pix (Isola et al., 2017): a U-Net trained on pairs, with a conditional critic and a direct loss."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ...data.loader import PAIRED, BatchSpec
from ...networks.generators import GeneratorConfig
from ...networks.unet import UNetConfig
from ...settings import merge
from ..base import Batch, Phase, Route, Task, Terms
from ..config import Lambdas
from ..losses import logistic_d_loss, nonsaturating_g_loss
from .base import PAPER_DATA, SMALL_TRAINING, Translation, TranslationConfig


class Pix2PixLambdas(Lambdas):
    adversarial: NonNegativeFloat = 1
    paired: NonNegativeFloat = 100


class Pix2PixConfig(TranslationConfig):
    generator: GeneratorConfig = UNetConfig()
    lambdas: Pix2PixLambdas = Pix2PixLambdas()


class Translated(NamedTuple):
    x: Tensor
    y: Tensor
    fake_y: Tensor


class Pix2Pix(Translation[Pix2PixConfig, Translated]):
    summary = "One direction, from pairs alone."
    pair_use = "needed"
    schema = Pix2PixConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER_DATA, "unpaired": "none", "generator": {"type": "unet"}, "critic": {"norm": "batch"}},
        "small": merge(
            SMALL_TRAINING,
            {
                "unpaired": "none",
                "steps": 2000,
                "generator": {"type": "unet", "width": 24, "levels": 5, "norm": "instance"},
            },
        ),
    }

    def __init__(self, config: Pix2PixConfig, task: Task) -> None:
        super().__init__(config, task, config.generator)
        task.check_pairs(config.model)
        self.critic = self.new_discriminator(config.critic, self.y.encoded_channels + self.x.encoded_channels)

    def forward(self, batch: Batch) -> Translated:
        x, y = batch.paired[self.x_name], batch.paired[self.y_name]
        return Translated(x, y, self.y.with_holes(self.to_y(x), y))

    def discriminator_terms(self, t: Translated) -> Terms:
        real, fake = (torch.cat([y, t.x], 1) for y in (t.y, t.fake_y.detach()))
        return {"critic": logistic_d_loss(*self.at_once(self.critic, real, fake))}

    def generator_terms(self, t: Translated) -> Terms:
        return {
            "adversarial": nonsaturating_g_loss(self.critic(t.fake_y, t.x)),
            "paired": self.y.distance(t.fake_y, t.y),
        }

    def phases(self) -> Sequence[Phase[Translated]]:
        return Phase(("critic",), self.discriminator_terms), Phase(("to_y",), self.generator_terms)

    def routes(self) -> Sequence[Route]:
        return [Route(self.x_name, self.y_name, "to_y")]

    def needs(self, step: int) -> BatchSpec:
        return PAIRED
