"""CycleGAN's generator: strided convolutions down, residual blocks, and transposed convolutions up."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ..settings import Settings
from .layers import NormName, initialise, norm


class ResNetConfig(Settings):
    type: Literal["resnet"] = "resnet"
    width: PositiveInt = 64
    blocks: NonNegativeInt = 9
    levels: int = Field(2, ge=1, le=6)
    """How many times the image is halved."""
    outer_kernel: Literal[3, 5, 7] = 7
    up_kernel: Literal[3, 4] = 3
    """3 covers the output unevenly, and draws a chequerboard that takes a long run to train away."""
    norm: NormName = "instance"
    padding: Literal["reflect", "zeros"] = "reflect"
    skips: bool = False
    """Add each level's input to its output, so that edges need not pass through the blocks."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 2**self.levels

    @property
    def smallest(self) -> int:
        return 2 * self.multiple

    def build(self, inputs: int, outputs: int) -> nn.Module:
        def convolution(before: int, after: int, kernel: int = 3) -> nn.Conv2d:
            return nn.Conv2d(before, after, kernel, padding=kernel // 2, padding_mode=self.padding)

        def activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
            return [layer, norm(self.norm, layer.out_channels), nn.ReLU()]

        *outer, inner = (self.width * 2**level for level in range(self.levels + 1))
        layers: list[nn.Module] = [
            _Residual(*activated(convolution(inner, inner)), convolution(inner, inner), norm(self.norm, inner))
            for _ in range(self.blocks)
        ]
        for width in reversed(outer):
            down = nn.Conv2d(width, 2 * width, 3, stride=2, padding=1)
            up = nn.ConvTranspose2d(2 * width, width, self.up_kernel, 2, 1, output_padding=self.up_kernel % 2)
            layers = [(_Residual if self.skips else nn.Sequential)(*activated(down), *layers, *activated(up))]
        first = activated(convolution(inputs, self.width, self.outer_kernel))
        return initialise(nn.Sequential(*first, *layers, convolution(self.width, outputs, self.outer_kernel)))


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
