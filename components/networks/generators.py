"""The generators that a run or a saved model can name, and the wrapper that ties one to its output's kind."""

from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from ..modalities import Modality
from .codec import CodecConfig
from .fusion import FusionConfig
from .pyramid import PyramidConfig
from .resnet import ResNetConfig
from .unet import UNetConfig

GeneratorConfig = Annotated[ResNetConfig | UNetConfig, Field(discriminator="type")]
NetworkConfig = Annotated[
    ResNetConfig | UNetConfig | PyramidConfig | CodecConfig | FusionConfig, Field(discriminator="type")
]
"""Whatever can serve a saved model's route."""


class Generator(nn.Module):
    """Takes one modality, encoded, and gives another, encoded. A `body` that is given may share parts with others."""

    def __init__(
        self, config: NetworkConfig, source: Modality, target: Modality, body: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.config, self.target = config, target
        self.body = config.build(source.width, target.width) if body is None else body

    def forward(self, encoded: Tensor, *extras: Any) -> Tensor:
        return self.target.activate(self.body(encoded, *extras), getattr(self.config, "leak", 0))
