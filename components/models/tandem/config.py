"""tandem's settings and presets."""

from typing import Any

from pydantic import NonNegativeFloat

from ...backbones.weights import DINOV2, RESNET18
from ...networks.projected import ProjectedConfig
from ...networks.pyramid import PyramidShape
from ..config import Lambdas, WithBackbones
from ..translation.base import TwoModalities


class TandemLambdas(Lambdas):
    paired: NonNegativeFloat = 1
    consistency: NonNegativeFloat = 1
    pixel: NonNegativeFloat = 1
    perceptual: NonNegativeFloat = 4
    adversarial: NonNegativeFloat = 0.3
    readback: NonNegativeFloat = 0.5
    cycle: NonNegativeFloat = 3


class TandemConfig(TwoModalities, WithBackbones):
    lambdas: TandemLambdas = TandemLambdas()
    generator: PyramidShape = PyramidShape()
    critic: ProjectedConfig = ProjectedConfig()
    backbones: bool = True
    balance: bool = True
    """Whether rare classes weigh more in a generated picture, and guessed labels keep the real shares of classes."""

    def pretrained(self) -> list[str]:
        return [DINOV2, RESNET18] if self.backbones else []


_TRAINING: dict[str, Any] = {
    "augment": {"zoom": (1, 1.4), "flip": True},
    "optimiser": "muon",
    "lr": 5e-3,
    "weight_decay": 0.05,
    "betas": (0.85, 0.99),
    "warm_up": 20,
    "ema": 0.99,
}
PRESETS = {
    "small": {**_TRAINING, "steps": 2000, "batch_size": 2},
    "large": {
        **_TRAINING,
        "steps": 20000,
        "batch_size": 8,
        "lr": 2e-3,
        "ema": 0.998,
        "patches": 48,
        "generator": {"width": 64, "levels": 5, "blocks": 2},
        "critic": {"width": 128},
    },
}
