"""Adversarial variational Bayes (Mescheder et al., 2017): a VAE whose KL is estimated by a critic of image and code."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...settings import merge
from ..base import Phase, Task, Terms
from ..losses import squared_error, summed_bce
from .ae import VaeLambdas
from .base import PAPER, SMALL_CRITIC, WithDiscriminator, WithEncoder

_PLAIN_CRITIC = {"critic": {"batch_norm": False}}


class AvbConfig(WithDiscriminator):
    lambdas: VaeLambdas = VaeLambdas()


class Avb(WithEncoder[AvbConfig]):
    summary = "A VAE whose posterior may have any shape."
    schema = AvbConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, **_PLAIN_CRITIC, "latent": 32, "lr": 1e-4},
        "small": merge(SMALL_CRITIC, {**_PLAIN_CRITIC, "latent": 8, "lambdas": {"reconstruction": 0.1}}),
    }
    posterior = "implicit"

    def __init__(self, config: AvbConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = self.new_discriminator(config.critic, joint=config.latent)

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            z = self.encoder(x)
        features = self.critic.trunk(x)[-1]
        return {"critic": summed_bce([self.critic.judge(features, z)], [self.critic.judge(features, self.noise(x))])}

    def terms(self, x: Tensor) -> Terms:
        z = self.encoder(x)
        return {"reconstruction": squared_error(self.kind, self.decoder(z), x), "kl": self.critic(x, z).mean()}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return Phase(("critic",), self.discriminator_terms), Phase(("encoder", "decoder"), self.terms)
