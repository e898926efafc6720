"""The generators that a run or a saved model can name, and the wrapper that ties one to its output's kind."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from ..modalities import Modality
from .resnet import ResNetConfig
from .unet import UNetConfig

GeneratorConfig = Annotated[ResNetConfig | UNetConfig, Field(discriminator="type")]


class Generator(nn.Module):
    """Takes one modality, encoded, and gives another, encoded."""

    def __init__(self, config: GeneratorConfig, source: Modality, target: Modality) -> None:
        super().__init__()
        self.config, self.target = config, target
        self.body = config.build(source.width, target.width)

    def forward(self, encoded: Tensor) -> Tensor:
        return self.target.activate(self.body(encoded))
