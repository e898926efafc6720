"""tandem's generator: a residual U-Net that starts at half size, and may take in a lens's features at quarter size.

It has no norms, so a pixel's result depends on its surroundings alone.
"""

from itertools import pairwise
from typing import Literal

import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..backbones.frozen import BackboneAdapter, Features
from ..settings import Settings


class PyramidShape(Settings):
    width: PositiveInt = 32
    levels: int = Field(4, ge=2, le=7)
    """How many times the image is halved."""
    blocks: PositiveInt = 1
    """Residual blocks at each level."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 2**self.levels

    @property
    def smallest(self) -> int:
        return self.multiple


class PyramidConfig(PyramidShape):
    type: Literal["pyramid"] = "pyramid"
    lens: PositiveFloat | None = None
    """The zoom of its lens, if it has one."""
    leak: float = 0.05
    """A slope added to the output's tanh. Without it a black or white background, which tanh never reaches, can drive
    the whole output to where it has no gradient."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return Pyramid(self, inputs, outputs)


def _activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, 0.2)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.second(_activate(self.first(_activate(x))))
        return x + residual


class Pyramid(nn.Module):
    def __init__(self, config: PyramidConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = [config.width * min(2**level, 4) for level in range(config.levels)]
        self.stem = nn.Conv2d(inputs, widths[0], 4, 2, 1)
        self.stem.weight.data *= 3
        self.down = nn.ModuleList(nn.Conv2d(outer, inner, 3, 2, 1) for outer, inner in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(inner, outer, 1) for outer, inner in pairwise(widths))
        self.blocks = nn.ModuleList(nn.Sequential(*(_Block(width) for _ in range(config.blocks))) for width in widths)
        self.head = nn.Conv2d(widths[0], 4 * outputs, 3, padding=1)
        for tensor in self.head.parameters():  # The four pixels of a cell start alike, which draws no chequerboard.
            tensor.data = tensor.data[::4].repeat_interleave(4, 0)
        self.sight = BackboneAdapter(config.lens, widths[1]) if config.lens else None

    def forward(self, x: Tensor, features: Features | None = None, dropout: float = 0) -> Tensor:
        """`features` spares the lens its work. `dropout` hides channels of what it sees, or of the deepest level."""
        levels = [self.stem(x)]
        for down in self.down:
            levels.append(down(_activate(levels[-1])))
        if self.sight:
            levels[1] = self.sight(levels[1], x, features, dropout)
        else:
            levels[-1] = F.dropout2d(levels[-1], dropout)
        x = self.blocks[-1](levels.pop())
        for level in reversed(range(len(levels))):
            x = self.blocks[level](levels[level] + F.interpolate(self.up[level](x), scale_factor=2))
        return F.pixel_shuffle(self.head(_activate(x)), 2)
