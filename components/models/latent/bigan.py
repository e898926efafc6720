"""BiGAN (Donahue et al., 2017) and ALI (Dumoulin et al., 2017): an encoder learnt with no reconstruction term.

D tells a real image with its code, (x, Enc(x)), from a generated image with its prior sample, (G(z), z). The encoder
and the generator minimise the same loss with both labels flipped:

    D:       critic      = −log D(x, Enc(x)) − log(1 − D(G(z), z))
    Enc, G:  adversarial = −log D(G(z), z) − log(1 − D(x, Enc(x)))
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...settings import merge
from ..base import Phase, Task, Terms
from ..losses import summed_bce
from .base import PAPER, SMALL_ADVERSARIAL, WithDiscriminator, WithEncoder
from .gan import GanLambdas

ImagesAndCodes = tuple[Tensor, Tensor]

_SMALL = merge(SMALL_ADVERSARIAL, {"latent": 16, "lr": 3e-4, "critic": {"batch_norm": False}})


class BiGanConfig(WithDiscriminator):
    """The settings of `bigan` and `ali`."""

    lambdas: GanLambdas = GanLambdas()


class BiGan(WithEncoder[BiGanConfig]):
    """A deterministic encoder, a generator, and a joint discriminator of image and code, `critic`."""

    summary = "A GAN that also learns each image's code."
    schema = BiGanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": PAPER, "small": _SMALL}

    def __init__(self, config: BiGanConfig, task: Task) -> None:
        super().__init__(config, task)
        self.critic = self.new_discriminator(config.critic, vector_length=config.latent)

    def _joint_samples(self, x: Tensor) -> tuple[ImagesAndCodes, ImagesAndCodes]:
        """Return (x, Enc(x)) and (G(z), z)."""
        z = self.sample_prior(x)
        from_data = (x, self.encoder(x))
        from_prior = (self.generate(z, x), z)
        return from_data, from_prior

    def discriminator_terms(self, x: Tensor) -> Terms:
        with torch.no_grad():
            from_data, from_prior = self._joint_samples(x)
        return {"critic": summed_bce(ones=[self.critic(*from_data)], zeros=[self.critic(*from_prior)])}

    def generator_terms(self, x: Tensor) -> Terms:
        from_data, from_prior = self._joint_samples(x)
        return {"adversarial": summed_bce(ones=[self.critic(*from_prior)], zeros=[self.critic(*from_data)])}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return Phase(("critic",), self.discriminator_terms), Phase(("encoder", "decoder"), self.generator_terms)


class Ali(BiGan):
    """The same objective, where Enc(x) is a sample of a Gaussian posterior."""

    summary = "BiGAN with an encoder that gives a Gaussian."
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {**BiGan.presets, "paper": {**PAPER, "lr": 1e-4}}
    posterior = "gaussian"
