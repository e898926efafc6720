"""VAE-GAN (Larsen et al., 2016): a VAE that measures its reconstructions in a critic's features, not in pixels."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ..base import Phase, Task, Terms
from ..config import Lambdas
from ..losses import kl_divergence, logistic_d_loss, nonsaturating_g_loss
from .base import PAPER, SMALL_CRITIC, WithDiscriminator, WithEncoder


class VaeGanLambdas(Lambdas):
    kl: NonNegativeFloat = 1
    features: NonNegativeFloat = 1
    decoder_features: NonNegativeFloat = 1e-6
    """The paper's gamma."""
    adversarial: NonNegativeFloat = 1


class VaeGanConfig(WithDiscriminator):
    lambdas: VaeGanLambdas = VaeGanLambdas()
    prior: Literal["gaussian"] = "gaussian"


class VaeGan(WithEncoder[VaeGanConfig]):
    summary = "A VAE with sharper pictures, and codes that suit attribute vectors."
    schema = VaeGanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "latent": 128, "lr": 3e-4, "betas": (0, 0.9)},
        "small": {**SMALL_CRITIC, "steps": 2000, "lambdas": {"decoder_features": 0.02}},
    }
    posterior = "gaussian"

    def __init__(self, config: VaeGanConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = self.new_discriminator(config.critic)

    def _feature_error(self, features: Tensor, x: Tensor) -> Tensor:
        with torch.no_grad():
            wanted = self.critic.trunk(x)[-1]
        return (features - wanted).to(x.dtype).square().sum(1).mean() / 2

    def encoder_terms(self, x: Tensor) -> Terms:
        z, mean, log_variance = self.encoder.gaussian(x)
        features = self.critic.trunk(self.fake(z, x))[-1]
        return {"kl": kl_divergence(mean, log_variance), "features": self._feature_error(features, x)}

    def _fakes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Reconstructions, and draws from the prior."""
        with torch.no_grad():
            z = self.encoder(x)
        return self.fake(z, x), self.fake(self.noise(x), x)

    def decoder_terms(self, x: Tensor) -> Terms:
        rebuilt, drawn = (self.critic.trunk(fake)[-1] for fake in self._fakes(x))
        adversarial = nonsaturating_g_loss(self.critic.judge(torch.cat([rebuilt, drawn])))
        return {"decoder_features": self._feature_error(rebuilt, x), "adversarial": adversarial}

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            fakes = self._fakes(x)
        return {"critic": logistic_d_loss(self.critic(x), torch.cat([self.critic(fake) for fake in fakes]))}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return (
            Phase(("critic",), self.discriminator_terms),
            Phase(("encoder",), self.encoder_terms),
            Phase(("decoder",), self.decoder_terms),
        )
