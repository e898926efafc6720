"""VAE-GAN (Larsen et al., 2016): a VAE that compares reconstructions in a discriminator's features, not in pixels.

D_l is D's last hidden layer. The reconstruction is r = G(z) with z from q(z|x), and the fakes are both r and images
decoded from prior samples. Each network has an update of its own, so that it gets only its own terms' gradients:

    D:    critic           = ½ (−log D(x) − log(1 − D(fakes)))
    Enc:  kl               = KL(q(z|x) ‖ N(0, I))
          features         = ½ ‖D_l(r) − D_l(x)‖²
    G:    decoder_features = ½ ‖D_l(r) − D_l(x)‖²
          adversarial      = −log D(fakes)
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ..base import Phase, Task, Terms
from ..config import Lambdas
from ..losses import kl_divergence, logistic_d_loss, nonsaturating_g_loss
from .base import PAPER, SMALL_ADVERSARIAL, WithDiscriminator, WithEncoder


class VaeGanLambdas(Lambdas):
    """The weights of the encoder's two terms, and then of the decoder's."""

    kl: NonNegativeFloat = 1
    features: NonNegativeFloat = 1
    decoder_features: NonNegativeFloat = 1e-6
    """The paper's gamma."""
    adversarial: NonNegativeFloat = 1


class VaeGanConfig(WithDiscriminator):
    """The settings of `vae_gan`. The closed form of the KL needs a Gaussian prior."""

    lambdas: VaeGanLambdas = VaeGanLambdas()
    prior: Literal["gaussian"] = "gaussian"


class VaeGan(WithEncoder[VaeGanConfig]):
    """A VAE whose decoder is also the generator of a GAN. D is `critic`."""

    summary = "A VAE with sharper images, and codes that suit attribute vectors."
    schema = VaeGanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "latent": 128, "lr": 3e-4, "betas": (0, 0.9)},
        "small": {**SMALL_ADVERSARIAL, "steps": 2000, "lambdas": {"decoder_features": 0.02}},
    }
    posterior = "gaussian"

    def __init__(self, config: VaeGanConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = self.new_discriminator(config.critic)

    def _fakes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return reconstructions of `x` and images from prior samples. No gradient reaches the encoder."""
        with torch.no_grad():
            z = self.encoder(x)
        reconstruction = self.generate(z, x)
        sample = self.generate(self.sample_prior(x), x)
        return reconstruction, sample

    def _feature_error(self, reconstruction_features: Tensor, x: Tensor) -> Tensor:
        """Return ½ ‖D_l(r) − D_l(x)‖², given D_l(r) as (N, features)."""
        with torch.no_grad():
            real_features = self.critic.features(x)
        difference = (reconstruction_features - real_features).to(x.dtype)
        return difference.square().sum(1).mean() / 2

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            reconstruction, sample = self._fakes(x)
        real_logits = self.critic(x)
        fake_logits = torch.cat([self.critic(reconstruction), self.critic(sample)])
        return {"critic": logistic_d_loss(real_logits, fake_logits)}

    def encoder_terms(self, x: Tensor) -> Terms:
        z, mean, log_variance = self.encoder.gaussian(x)
        reconstruction_features = self.critic.features(self.generate(z, x))
        return {
            "kl": kl_divergence(mean, log_variance),
            "features": self._feature_error(reconstruction_features, x),
        }

    def decoder_terms(self, x: Tensor) -> Terms:
        reconstruction, sample = self._fakes(x)
        reconstruction_features = self.critic.features(reconstruction)
        sample_features = self.critic.features(sample)
        fake_logits = self.critic.logits(torch.cat([reconstruction_features, sample_features]))
        return {
            "decoder_features": self._feature_error(reconstruction_features, x),
            "adversarial": nonsaturating_g_loss(fake_logits),
        }

    def phases(self) -> Sequence[Phase[Tensor]]:
        return (
            Phase(("critic",), self.discriminator_terms),
            Phase(("encoder",), self.encoder_terms),
            Phase(("decoder",), self.decoder_terms),
        )
