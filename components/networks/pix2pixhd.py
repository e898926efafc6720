"""pix2pixHD's coarse-to-fine generator: a global generator at half size, and a local enhancer at full size."""

from typing import Literal

import torch.nn.functional as F
from pydantic import NonNegativeInt
from torch import Tensor, nn

from .layers import initialise
from .resnet import ResNetShape


class Pix2PixHdGeneratorConfig(ResNetShape):
    """The inherited settings describe the global generator. The local enhancer is half as wide and has one level."""

    type: Literal["enhanced"] = "enhanced"
    enhancer_blocks: NonNegativeInt = 3
    """The local enhancer's residual blocks."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 2 * super().multiple

    def build(self, inputs: int, outputs: int) -> nn.Module:
        global_generator = nn.Sequential(
            self.downsampling(inputs),
            self.residual_blocks(self.blocks),
            self.upsampling(),
        )
        return initialise(CoarseToFine(global_generator, LocalEnhancer(self, inputs, outputs)))


class LocalEnhancer(nn.Module):
    """Halves the input once, adds the global generator's last feature map, and decodes the sum at full size."""

    def __init__(self, config: Pix2PixHdGeneratorConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        shape = config.changed({"width": config.width // 2, "levels": 1})
        self.front = shape.downsampling(inputs)
        self.back = nn.Sequential(
            shape.residual_blocks(config.enhancer_blocks),
            shape.upsampling(),
            shape.output_layer(outputs),
        )

    def forward(self, x: Tensor, global_features: Tensor) -> Tensor:
        """Map `x` (N, inputs, H, W) and `global_features` (N, width, H/2, W/2) to (N, outputs, H, W)."""
        output: Tensor = self.back(self.front(x) + global_features)
        return output


class CoarseToFine(nn.Module):
    """The whole generator. `coarse` is the global generator without its output layer."""

    def __init__(self, coarse: nn.Module, enhancer: nn.Module) -> None:
        super().__init__()
        self.coarse = coarse
        self.enhancer = enhancer

    def forward(self, x: Tensor) -> Tensor:
        global_features = self.coarse(F.avg_pool2d(x, 2))
        output: Tensor = self.enhancer(x, global_features)
        return output
