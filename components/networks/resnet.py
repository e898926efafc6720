"""CycleGAN's generator: strided convolutions down, residual blocks, and transposed convolutions up."""

from itertools import chain
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ..settings import Settings
from .layers import NormName, initialise, norm


class ResNetShape(Settings):
    width: PositiveInt = 64
    blocks: NonNegativeInt = 9
    levels: int = Field(2, ge=1, le=6)
    """How many times the image is halved."""
    outer_kernel: Literal[3, 5, 7] = 7
    up_kernel: Literal[3, 4] = 3
    """3 covers the output unevenly, and draws a chequerboard that takes a long run to train away."""
    norm: NormName = "instance"
    padding: Literal["reflect", "zeros"] = "reflect"

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 2**self.levels

    @property
    def smallest(self) -> int:
        return 2 * self.multiple

    def _convolution(self, before: int, after: int, kernel: int = 3) -> nn.Conv2d:
        return nn.Conv2d(before, after, kernel, padding=kernel // 2, padding_mode=self.padding)

    def _activated(self, layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
        return [layer, norm(self.norm, layer.out_channels), nn.ReLU()]

    def _first(self, inputs: int) -> list[nn.Module]:
        return self._activated(self._convolution(inputs, self.width, self.outer_kernel))

    def _halving(self, level: int) -> list[nn.Module]:
        return self._activated(nn.Conv2d(self.width << level, 2 * self.width << level, 3, stride=2, padding=1))

    def _doubling(self, level: int) -> list[nn.Module]:
        width, kernel = self.width << level, self.up_kernel
        return self._activated(nn.ConvTranspose2d(2 * width, width, kernel, 2, 1, output_padding=kernel % 2))

    def down(self, inputs: int) -> nn.Sequential:
        return nn.Sequential(*self._first(inputs), *chain(*map(self._halving, range(self.levels))))

    def residuals(self, count: int) -> nn.Sequential:
        inner = self.width << self.levels
        pairs = ((self._convolution(inner, inner), self._convolution(inner, inner)) for _ in range(count))
        return nn.Sequential(*(_Residual(*self._activated(a), b, norm(self.norm, inner)) for a, b in pairs))

    def up(self) -> nn.Sequential:
        return nn.Sequential(*chain(*map(self._doubling, reversed(range(self.levels)))))

    def last(self, outputs: int) -> nn.Conv2d:
        return self._convolution(self.width, outputs, self.outer_kernel)


class ResNetConfig(ResNetShape):
    type: Literal["resnet"] = "resnet"
    skips: bool = False
    """Add each level's input to its output, so that edges need not pass through the blocks."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        layers = list(self.residuals(self.blocks))
        for level in reversed(range(self.levels)):
            wrap = _Residual if self.skips else nn.Sequential
            layers = [wrap(*self._halving(level), *layers, *self._doubling(level))]
        return initialise(nn.Sequential(*self._first(inputs), *layers, self.last(outputs)))


class _Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)
