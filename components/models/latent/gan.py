"""The GAN (Goodfellow et al., 2014), and DCGAN (Radford et al., 2016), which differs only in its networks.

Each step updates D and then G, each with a new z from the prior:

    D:  critic      = −log D(x) − log(1 − D(G(z)))
    G:  adversarial = −log D(G(z)), or with `minimax`, log(1 − D(G(z)))

G is `decoder`, and D is `critic`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ..base import Phase, Task, Terms
from ..config import Lambdas
from ..losses import bce_as_zero, nonsaturating_g_loss, summed_bce
from .base import PAPER, SMALL_ADVERSARIAL, OneModality, WithDiscriminator


class GanLambdas(Lambdas):
    """The weight of the generator's one term."""

    adversarial: NonNegativeFloat = 1


class GanConfig(WithDiscriminator):
    """The settings of `gan` and `dcgan`."""

    lambdas: GanLambdas = GanLambdas()
    minimax: bool = False
    """Have G minimise log(1 − D), as the chapter writes it. Its gradient vanishes when D rejects the fakes."""


def _dense_networks(width: int) -> dict[str, Any]:
    """Return the settings of a generator and a discriminator with two dense layers each."""
    return {network: {"layers": "dense", "width": width, "levels": 2} for network in ("generator", "critic")}


class Gan(OneModality[GanConfig]):
    """A generator and a discriminator, both fully connected by default."""

    summary = "Generates images with fully connected networks."
    schema = GanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "size": 32, **_dense_networks(1024)},
        "small": {
            **SMALL_ADVERSARIAL,
            **_dense_networks(256),
            "batch_size": 32,
            "steps": 6000,
            "lr": 2e-4,
            "ema": 0.998,
        },
    }

    def __init__(self, config: GanConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = self.new_discriminator(config.critic)

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            fake = self.generate(self.sample_prior(x), x)
        return {"critic": summed_bce(ones=[self.critic(x)], zeros=[self.critic(fake)])}

    def generator_terms(self, x: Tensor) -> Terms:
        fake_logits = self.critic(self.generate(self.sample_prior(x), x))
        if self.config.minimax:
            return {"adversarial": -bce_as_zero(fake_logits)}
        return {"adversarial": nonsaturating_g_loss(fake_logits)}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return Phase(("critic",), self.discriminator_terms), Phase(("decoder",), self.generator_terms)


class DcGan(Gan):
    """The same objective with strided convolutions, batch norm and a uniform prior."""

    summary = "Generates images with convolutional networks."
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "batch_size": 128, "prior": "uniform", "generator": {"width": 128}},
        "small": {**SMALL_ADVERSARIAL, "prior": "uniform"},
    }
