"""CycleGAN's ResNet generator: strided convolutions down, residual blocks, and transposed convolutions up."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ..settings import Settings
from .layers import NormName, initialise, norm


class ResNetShape(Settings):
    """The settings of a ResNet generator, and builders for its parts. pix2pixHD and UNIT use the same parts."""

    width: PositiveInt = 64
    """The channels at full size. They double at each level."""
    blocks: NonNegativeInt = 9
    """The residual blocks at the smallest size."""
    levels: int = Field(2, ge=1, le=6)
    """How many times the image is halved."""
    outer_kernel: Literal[3, 5, 7] = 7
    """The kernel size of the first and last convolutions."""
    up_kernel: Literal[3, 4] = 3
    """The kernel size of the transposed convolutions. 3 overlaps unevenly, which causes chequerboard artefacts that
    only a long run trains away."""
    norm: NormName = "instance"
    padding: Literal["reflect", "zeros"] = "reflect"

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 2**self.levels

    @property
    def smallest(self) -> int:
        """The smallest height and width that the network takes."""
        return 2 * self.multiple

    def _width_at(self, level: int) -> int:
        return self.width * 2**level

    def _conv(self, inputs: int, outputs: int, kernel: int = 3) -> nn.Conv2d:
        """Build a convolution that keeps the size."""
        return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, padding_mode=self.padding)

    def _with_norm_relu(self, conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
        return [conv, norm(self.norm, conv.out_channels), nn.ReLU()]

    def _stem(self, inputs: int) -> list[nn.Module]:
        return self._with_norm_relu(self._conv(inputs, self.width, self.outer_kernel))

    def _down_block(self, level: int) -> list[nn.Module]:
        """Build the layers from `level` to the next, which has half the size and twice the channels."""
        width = self._width_at(level)
        return self._with_norm_relu(nn.Conv2d(width, 2 * width, 3, stride=2, padding=1))

    def _up_block(self, level: int) -> list[nn.Module]:
        """Build the layers from the next level back to `level`."""
        width = self._width_at(level)
        kernel = self.up_kernel
        conv = nn.ConvTranspose2d(2 * width, width, kernel, stride=2, padding=1, output_padding=kernel % 2)
        return self._with_norm_relu(conv)

    def downsampling(self, inputs: int) -> nn.Sequential:
        """Build the layers from an image with `inputs` channels to the smallest feature map."""
        layers = self._stem(inputs)
        for level in range(self.levels):
            layers += self._down_block(level)
        return nn.Sequential(*layers)

    def residual_blocks(self, count: int) -> nn.Sequential:
        """Build `count` residual blocks, of two convolutions each, for the smallest feature map."""
        width = self._width_at(self.levels)
        blocks = nn.Sequential()
        for _ in range(count):
            first = self._conv(width, width)
            second = self._conv(width, width)
            blocks.append(_Residual(*self._with_norm_relu(first), second, norm(self.norm, width)))
        return blocks

    def upsampling(self) -> nn.Sequential:
        """Build the layers from the smallest feature map to `width` channels at full size."""
        layers: list[nn.Module] = []
        for level in reversed(range(self.levels)):
            layers += self._up_block(level)
        return nn.Sequential(*layers)

    def output_layer(self, outputs: int) -> nn.Conv2d:
        """Build the last convolution. The output's modality applies the activation."""
        return self._conv(self.width, outputs, self.outer_kernel)


class ResNetConfig(ResNetShape):
    """CycleGAN's generator, with optional skip connections."""

    type: Literal["resnet"] = "resnet"
    skips: bool = False
    """Add each level's input to its output, so that edges need not pass through the residual blocks."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        # Built from the inside out: each level encloses the smaller ones, so that a skip can go around them.
        level_type = _Residual if self.skips else nn.Sequential
        inner = list(self.residual_blocks(self.blocks))
        for level in reversed(range(self.levels)):
            inner = [level_type(*self._down_block(level), *inner, *self._up_block(level))]
        return initialise(nn.Sequential(*self._stem(inputs), *inner, self.output_layer(outputs)))


class _Residual(nn.Sequential):
    """Layers whose input is added to their output."""

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
