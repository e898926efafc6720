"""The auto-encoder, and the variational auto-encoder (Kingma and Welling, 2014)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeFloat
from torch import Tensor

from ..base import Phase, Sampling, Terms
from ..config import Lambdas
from ..losses import kl_divergence, squared_error
from .base import PAPER, SMALL, OneConfig, WithEncoder

_ADAM = {"lr": 1e-3, "betas": (0.9, 0.999)}


class AeLambdas(Lambdas):
    reconstruction: NonNegativeFloat = 1


class AeConfig(OneConfig):
    lambdas: AeLambdas = AeLambdas()


class Ae(WithEncoder[AeConfig]):
    summary = "A short code for each image. It has no prior to draw from."
    schema = AeConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {**PAPER, **_ADAM}, "small": {**SMALL, **_ADAM}}

    def terms(self, x: Tensor) -> Terms:
        return {"reconstruction": squared_error(self.kind, self.served(x), x)}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return [Phase(("encoder", "decoder"), self.terms)]

    def samplers(self) -> Sequence[Sampling]:
        return ()


class VaeLambdas(Lambdas):
    reconstruction: NonNegativeFloat = 0.5
    """Half the inverse of the Gaussian decoder's variance."""
    kl: NonNegativeFloat = 1


class VaeConfig(OneConfig):
    lambdas: VaeLambdas = VaeLambdas()
    prior: Literal["gaussian"] = "gaussian"


class Vae(WithEncoder[VaeConfig]):
    summary = "Codes that follow a Gaussian, so that it can draw. Stable, with soft pictures."
    schema = VaeConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, **_ADAM},
        "small": {**SMALL, **_ADAM, "lambdas": {"reconstruction": 1}},
    }
    posterior = "gaussian"

    def terms(self, x: Tensor) -> Terms:
        z, mean, log_variance = self.encoder.gaussian(x)
        return {"reconstruction": squared_error(self.kind, self.decoder(z), x), "kl": kl_divergence(mean, log_variance)}

    def phases(self) -> Sequence[Phase[Tensor]]:
        return [Phase(("encoder", "decoder"), self.terms)]
