"""The GAN (Goodfellow et al., 2014), and DCGAN (Radford et al., 2016), which differs only in its networks."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ..base import Phase, Task, Terms
from ..config import Lambdas
from ..losses import nonsaturating_g_loss, summed_bce
from .base import PAPER, SMALL_CRITIC, OneModality, WithDiscriminator


class GanLambdas(Lambdas):
    adversarial: NonNegativeFloat = 1


class GanConfig(WithDiscriminator):
    lambdas: GanLambdas = GanLambdas()
    minimax: bool = False
    """Have the generator minimise log(1 − D), as the chapter writes it. That saturates when the critic is ahead."""


def _dense(width: int) -> dict[str, Any]:
    return {network: {"layers": "dense", "width": width, "levels": 2} for network in ("generator", "critic")}


class Gan(OneModality[GanConfig]):
    summary = "Draws images with fully connected networks."
    schema = GanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "size": 32, **_dense(1024)},
        "small": {**SMALL_CRITIC, **_dense(256), "batch_size": 32, "steps": 6000, "lr": 2e-4, "ema": 0.998},
    }

    def __init__(self, config: GanConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = self.new_discriminator(config.critic)

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            fake = self.fake(self.noise(x), x)
        return {"critic": summed_bce([self.critic(x)], [self.critic(fake)])}

    def generator_terms(self, x: Tensor) -> Terms:
        logits = self.critic(self.fake(self.noise(x), x))
        return {"adversarial": -nonsaturating_g_loss(-logits) if self.config.minimax else nonsaturating_g_loss(logits)}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return Phase(("critic",), self.discriminator_terms), Phase(("decoder",), self.generator_terms)


class DcGan(Gan):
    summary = "Draws images with convolutions alone."
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "batch_size": 128, "prior": "uniform", "generator": {"width": 128}},
        "small": {**SMALL_CRITIC, "prior": "uniform"},
    }
