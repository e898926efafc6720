"""The adversarial auto-encoder (Makhzani et al., 2016): a critic makes all codes together follow any prior."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from ...networks.latent import dense
from ..base import Phase, Task, Terms
from ..losses import nonsaturating_g_loss, squared_error, summed_bce
from .ae import AeLambdas
from .base import PAPER, SMALL, OneConfig, WithEncoder


class AaeLambdas(AeLambdas):
    adversarial: NonNegativeFloat = 1


class AaeConfig(OneConfig):
    lambdas: AaeLambdas = AaeLambdas()
    hidden: PositiveInt = 1000
    """The units in each of the critic's two layers."""


class Aae(WithEncoder[AaeConfig]):
    summary = "Codes that follow any prior that can be sampled, such as a swiss roll."
    schema = AaeConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "latent": 16},
        "small": {**SMALL, "latent": 8, "hidden": 128, "lr_scale": {"critic": 2}},
    }

    def __init__(self, config: AaeConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = dense(config.latent, config.hidden, config.hidden).append(nn.Linear(config.hidden, 1))

    def _judge(self, z: Tensor) -> Tensor:
        logits: Tensor = self.critic(z).to(z.dtype)
        return logits

    def reconstruction_terms(self, x: Tensor) -> Terms:
        return {"reconstruction": squared_error(self.kind, self.served(x), x)}

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            codes = self.encoder(x)
        return {"critic": summed_bce([self._judge(self.noise(x))], [self._judge(codes)])}

    def encoder_terms(self, x: Tensor) -> Terms:
        return {"adversarial": nonsaturating_g_loss(self._judge(self.encoder(x)))}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return (
            Phase(("encoder", "decoder"), self.reconstruction_terms),
            Phase(("critic",), self.discriminator_terms),
            Phase(("encoder",), self.encoder_terms),
        )
