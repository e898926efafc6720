"""The auto-encoder, and the variational auto-encoder (Kingma and Welling, 2014).

The auto-encoder minimises

    reconstruction = ‖G(Enc(x)) − x‖², summed over an image

The VAE's encoder gives a diagonal Gaussian q(z|x), and z is a sample of it. It minimises the negative evidence lower
bound of a Gaussian decoder:

    reconstruction = ‖G(z) − x‖²
    kl             = KL(q(z|x) ‖ N(0, I))
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeFloat
from torch import Tensor

from ..base import Phase, Sampling, Terms
from ..config import Lambdas
from ..losses import kl_divergence, squared_error
from .base import PAPER, SMALL, WithEncoder, WithGenerator

_ADAM = {"lr": 1e-3, "betas": (0.9, 0.999)}


class AeLambdas(Lambdas):
    """The weight of the auto-encoder's one term."""

    reconstruction: NonNegativeFloat = 1


class AeConfig(WithGenerator):
    """The settings of `ae`."""

    lambdas: AeLambdas = AeLambdas()


class Ae(WithEncoder[AeConfig]):
    """A deterministic encoder and a decoder."""

    summary = "A short code for each image. It has no prior to sample from."
    schema = AeConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {**PAPER, **_ADAM}, "small": {**SMALL, **_ADAM}}

    def terms(self, x: Tensor) -> Terms:
        return {"reconstruction": squared_error(self.modality, self.reconstruct(x), x)}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return [Phase(("encoder", "decoder"), self.terms)]

    def samplers(self) -> Sequence[Sampling]:
        return ()


class VaeLambdas(Lambdas):
    """The weights of the two parts of the evidence lower bound."""

    reconstruction: NonNegativeFloat = 0.5
    """1 / (2 · variance) of the Gaussian decoder."""
    kl: NonNegativeFloat = 1


class VaeConfig(WithGenerator):
    """The settings of `vae`. The closed form of the KL needs a Gaussian prior."""

    lambdas: VaeLambdas = VaeLambdas()
    prior: Literal["gaussian"] = "gaussian"


class Vae(WithEncoder[VaeConfig]):
    """An encoder with a Gaussian posterior, and a decoder."""

    summary = "Codes that follow a Gaussian, so that it can generate. Stable, with blurry images."
    schema = VaeConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, **_ADAM},
        "small": {**SMALL, **_ADAM, "lambdas": {"reconstruction": 1}},
    }
    posterior = "gaussian"

    def terms(self, x: Tensor) -> Terms:
        z, mean, log_variance = self.encoder.gaussian(x)
        return {
            "reconstruction": squared_error(self.modality, self.decoder(z), x),
            "kl": kl_divergence(mean, log_variance),
        }

    def phases(self) -> Sequence[Phase[Tensor]]:
        return [Phase(("encoder", "decoder"), self.terms)]
