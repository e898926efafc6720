"""The generators that a run or a saved model can name, and the wrapper that ties one to its output's kind."""

from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from ..modalities import Modality
from .codec import CodecConfig
from .fusion import FusionConfig
from .halves import BridgedConfig, EnhancedConfig
from .latent import AutoEncoderConfig, DecoderConfig
from .pyramid import PyramidConfig
from .resnet import ResNetConfig
from .stacked import StackedConfig
from .unet import UNetConfig

GeneratorConfig = Annotated[ResNetConfig | UNetConfig, Field(discriminator="type")]
NetworkConfig = Annotated[
    ResNetConfig
    | UNetConfig
    | PyramidConfig
    | CodecConfig
    | FusionConfig
    | EnhancedConfig
    | BridgedConfig
    | AutoEncoderConfig,
    Field(discriminator="type"),
]
"""Whatever can serve a saved model's route."""
SamplerConfig = Annotated[DecoderConfig | StackedConfig, Field(discriminator="type")]
"""Whatever can turn noise into a modality."""


class Generator(nn.Module):
    """Takes noise or an encoded modality, and gives another. A `body` that is given may share parts with others."""

    def __init__(
        self,
        config: NetworkConfig | SamplerConfig,
        source: Modality | None,
        target: Modality,
        body: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.config, self.target = config, target
        self.body = (
            config.build(source.encoded_channels if source else 0, target.encoded_channels) if body is None else body
        )

    def forward(self, encoded: Tensor, *extras: Any) -> Tensor:
        return self.target.activate(self.body(encoded, *extras), getattr(self.config, "leak", 0))
