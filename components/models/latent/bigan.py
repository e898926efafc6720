"""BiGAN (Donahue et al., 2017) and ALI (Dumoulin et al., 2017): an encoder learnt with no reconstruction term."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...settings import merge
from ..base import Phase, Task, Terms
from ..losses import summed_bce
from .base import PAPER, SMALL_CRITIC, WithDiscriminator, WithEncoder
from .gan import GanLambdas

_SMALL = merge(SMALL_CRITIC, {"latent": 16, "lr": 3e-4, "critic": {"batch_norm": False}})


class BiGanConfig(WithDiscriminator):
    lambdas: GanLambdas = GanLambdas()


class BiGan(WithEncoder[BiGanConfig]):
    summary = "A GAN that also learns each image's code."
    schema = BiGanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": PAPER, "small": _SMALL}

    def __init__(self, config: BiGanConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = self.new_discriminator(config.critic, joint=config.latent)

    def _tuples(self, x: Tensor) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """An image with its code, and a drawn code with its image."""
        z = self.noise(x)
        return (x, self.encoder(x)), (self.fake(z, x), z)

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            from_data, from_prior = self._tuples(x)
        return {"critic": summed_bce([self.critic(*from_data)], [self.critic(*from_prior)])}

    def generator_terms(self, x: Tensor) -> Terms:
        from_data, from_prior = self._tuples(x)
        return {"adversarial": summed_bce([self.critic(*from_prior)], [self.critic(*from_data)])}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return Phase(("critic",), self.discriminator_terms), Phase(("encoder", "decoder"), self.generator_terms)


class Ali(BiGan):
    summary = "BiGAN with an encoder that gives a Gaussian."
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {**BiGan.presets, "paper": {**PAPER, "lr": 1e-4}}
    posterior = "gaussian"
