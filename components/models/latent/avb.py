"""Adversarial variational Bayes (Mescheder et al., 2017): a VAE whose KL term is estimated by a discriminator.

The encoder takes noise as an input, z = Enc(x, noise), so its posterior q(z|x) can have any shape but has no density.
D tells (x, z) from (x, z') with z' from the prior. At the optimum its logit T(x, z) is log q(z|x) − log p(z), whose
mean is the KL. Each step makes two updates:

    D:       critic         = −log D(x, z) − log(1 − D(x, z'))
    Enc, G:  reconstruction = ‖G(z) − x‖², summed over an image
             kl             = T(x, z), whose gradient reaches the encoder through z
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...settings import merge
from ..base import Phase, Task, Terms
from ..losses import squared_error, summed_bce
from .ae import VaeLambdas
from .base import PAPER, SMALL_ADVERSARIAL, WithDiscriminator, WithEncoder

_NO_BATCH_NORM = {"critic": {"batch_norm": False}}


class AvbConfig(WithDiscriminator):
    """The settings of `avb`."""

    lambdas: VaeLambdas = VaeLambdas()


class Avb(WithEncoder[AvbConfig]):
    """An encoder with an implicit posterior, a decoder, and a joint discriminator of image and code, `critic`."""

    summary = "A VAE whose posterior may have any shape."
    schema = AvbConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, **_NO_BATCH_NORM, "latent": 32, "lr": 1e-4},
        "small": merge(SMALL_ADVERSARIAL, {**_NO_BATCH_NORM, "latent": 8, "lambdas": {"reconstruction": 0.1}}),
    }
    posterior = "implicit"

    def __init__(self, config: AvbConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = self.new_discriminator(config.critic, vector_length=config.latent)

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            z = self.encoder(x)
        features = self.critic.features(x)
        posterior_logits = self.critic.logits(features, z)
        prior_logits = self.critic.logits(features, self.sample_prior(x))
        return {"critic": summed_bce(ones=[posterior_logits], zeros=[prior_logits])}

    def terms(self, x: Tensor) -> Terms:
        z = self.encoder(x)
        return {
            "reconstruction": squared_error(self.modality, self.decoder(z), x),
            "kl": self.critic(x, z).mean(),
        }

    def phases(self) -> Sequence[Phase[Tensor]]:
        return Phase(("critic",), self.discriminator_terms), Phase(("encoder", "decoder"), self.terms)
