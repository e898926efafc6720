"""The adversarial auto-encoder (Makhzani et al., 2016).

A discriminator of codes matches the aggregate posterior, which is the distribution of all images' codes, to the prior.
The prior needs no density, only samples z. Each step makes three updates:

    Enc, G:  reconstruction = ‖G(Enc(x)) − x‖², summed over an image
    D:       critic         = −log D(z) − log(1 − D(Enc(x)))
    Enc:     adversarial    = −log D(Enc(x))
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from ...networks.latent import mlp
from ..base import Phase, Task, Terms
from ..losses import nonsaturating_g_loss, squared_error, summed_bce
from .ae import AeLambdas
from .base import PAPER, SMALL, WithEncoder, WithGenerator


class AaeLambdas(AeLambdas):
    """Adds the weight of the encoder's adversarial term."""

    adversarial: NonNegativeFloat = 1


class AaeConfig(WithGenerator):
    """The settings of `aae`."""

    lambdas: AaeLambdas = AaeLambdas()
    hidden: PositiveInt = 1000
    """The units in each of the discriminator's two hidden layers."""


class Aae(WithEncoder[AaeConfig]):
    """An auto-encoder, and a fully connected discriminator of its codes, `critic`."""

    summary = "Codes that follow any prior that can be sampled, such as a swiss roll."
    schema = AaeConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "latent": 16},
        "small": {**SMALL, "latent": 8, "hidden": 128, "lr_scale": {"critic": 2}},
    }

    def __init__(self, config: AaeConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = mlp(config.latent, config.hidden, config.hidden).append(nn.Linear(config.hidden, 1))

    def _discriminate(self, z: Tensor) -> Tensor:
        """Return the logits (N, 1) of codes (N, latent), in the codes' precision even under autocast."""
        logits: Tensor = self.critic(z).to(z.dtype)
        return logits

    def reconstruction_terms(self, x: Tensor) -> Terms:
        return {"reconstruction": squared_error(self.modality, self.reconstruct(x), x)}

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            codes = self.encoder(x)
        prior_logits = self._discriminate(self.sample_prior(x))
        code_logits = self._discriminate(codes)
        return {"critic": summed_bce(ones=[prior_logits], zeros=[code_logits])}

    def encoder_terms(self, x: Tensor) -> Terms:
        return {"adversarial": nonsaturating_g_loss(self._discriminate(self.encoder(x)))}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return (
            Phase(("encoder", "decoder"), self.reconstruction_terms),
            Phase(("critic",), self.discriminator_terms),
            Phase(("encoder",), self.encoder_terms),
        )
