"""Settings for the models that use pretrained networks."""

from typing import Literal, Self

from pydantic import Field, model_validator

from ..backbones.config import BackboneConfig, BackboneName
from ..backbones.weights import DEFAULT_BACKBONE, VGGS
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
    backbone: BackboneName | None = None
    """The backbone whose features are added. Unset, it is `DEFAULT_BACKBONE`."""
    patches: int = Field(28, ge=1, le=128)
    """The backbone's feature map of a whole scene has about `patches` × `patches` positions."""

    @model_validator(mode="after")
    def _check_backbone_is_used(self) -> Self:
        if self.backbone and not self.backbones:
            raise ValueError("`backbone` does nothing while `backbones` is false; set `backbones: true`, or remove it")
        return self

    @property
    def backbone_name(self) -> str:
        return self.backbone or DEFAULT_BACKBONE

    def backbone_config(self, size: tuple[int, int]) -> BackboneConfig:
        """Return the run's backbone, scaled for scenes of this height and width."""
        return BackboneConfig.for_size(self.backbone_name, size, self.patches)

    def pretrained(self) -> list[str]:
        return [self.backbone_name] if self.backbones else []
