"""Settings for the models that use pretrained networks."""

from typing import Literal

from pydantic import Field

from ..backbones.weights import VGGS
from .config import RunConfig


class WithVgg(RunConfig):
    """For a model with a `perceptual` λ."""

    vgg: Literal["vgg16", "vgg19"] = "vgg19"

    def pretrained(self) -> list[str]:
        return [VGGS[self.vgg]] if self.lambdas.model_dump()["perceptual"] else []


class WithBackbones(RunConfig):
    """For a model that can add a frozen backbone's features to its networks."""

    backbones: bool = False
    """Whether to use networks that were pretrained on photos."""
    patches: int = Field(28, ge=1, le=128)
    """The backbone's feature map of a whole scene has about `patches` × `patches` positions."""
