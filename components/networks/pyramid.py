"""tandem's generator: a residual U-Net that starts at half size, and may add backbone features at quarter size.

It has no normalisation layers, so a pixel's result depends on its surroundings alone.
"""

from itertools import pairwise
from typing import Literal

import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..backbones.adapter import BackboneAdapter
from ..backbones.config import BackboneConfig
from ..backbones.frozen import SceneFeatures
from ..settings import Settings

_LEAKY_SLOPE = 0.2
_MAX_WIDTH_FACTOR = 4
_STEM_GAIN = 3
"""A factor on the first convolution's initial weights."""
_SUBPIXELS = 4
"""The head works at half size, and gives each position's 2×2 pixels as channels."""


class PyramidShape(Settings):
    """The size of the U-Net, as a run's `generator` sets it."""

    width: PositiveInt = 32
    """The channels at half size. They double at each level, up to four times this."""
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
        """The least height and width."""
        return self.multiple


class PyramidConfig(PyramidShape):
    """All that it takes to build the network, as a saved model stores it."""

    type: Literal["pyramid"] = "pyramid"
    backbone: BackboneConfig | None = None
    leak: float = 0.05
    """A slope added to the output's tanh. Without it a black or white background, which tanh never reaches, can drive
    the whole output to where it has no gradient."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return Pyramid(self, inputs, outputs)


def _activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, _LEAKY_SLOPE)


class _ResidualBlock(nn.Module):
    """Two pre-activated 3×3 convolutions around a skip connection."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.second(_activate(self.first(_activate(x))))
        return x + residual


class Pyramid(nn.Module):
    """Strided convolutions on the way down, and residual blocks with additive skips on the way up."""

    def __init__(self, config: PyramidConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = [config.width * min(2**level, _MAX_WIDTH_FACTOR) for level in range(config.levels)]
        self.stem = nn.Conv2d(inputs, widths[0], 4, stride=2, padding=1)
        self.stem.weight.data *= _STEM_GAIN
        self.down = nn.ModuleList(nn.Conv2d(outer, inner, 3, stride=2, padding=1) for outer, inner in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(inner, outer, 1) for outer, inner in pairwise(widths))
        self.blocks = nn.ModuleList()
        for width in widths:
            self.blocks.append(nn.Sequential(*(_ResidualBlock(width) for _ in range(config.blocks))))

        self.head = nn.Conv2d(widths[0], _SUBPIXELS * outputs, 3, padding=1)
        # The sub-pixels start with equal weights, which avoids checkerboard artefacts.
        for parameter in self.head.parameters():
            parameter.data = parameter.data[::_SUBPIXELS].repeat_interleave(_SUBPIXELS, 0)
        self.adapter = BackboneAdapter(config.backbone, widths[1]) if config.backbone else None

    def forward(self, images: Tensor, features: SceneFeatures | None = None, dropout: float = 0) -> Tensor:
        """From (N, inputs, H, W) to (N, outputs, H, W), before the output's activation.

        Cached `features` take the place of running the backbone. `dropout` is the share of channels to drop from the
        backbone's features or, with no backbone, from the deepest level.
        """
        levels = [self.stem(images)]
        for down in self.down:
            levels.append(down(_activate(levels[-1])))
        if self.adapter:
            levels[1] = self.adapter(levels[1], images, features, dropout)
        else:
            levels[-1] = F.dropout2d(levels[-1], dropout)

        x = self.blocks[-1](levels.pop())
        for level in reversed(range(len(levels))):
            upsampled = F.interpolate(self.up[level](x), scale_factor=2)
            x = self.blocks[level](levels[level] + upsampled)
        return F.pixel_shuffle(self.head(_activate(x)), 2)
