"""pix2pix's U-Net generator: an encoder and a decoder with a skip connection at every level."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..settings import Settings
from .layers import LEAKY_SLOPE, NormName, doubling_widths, initialise, norm

_FIRST_DROPOUT_LEVEL = 4
"""Levels count from 0 at the image."""


class UNetConfig(Settings):
    """A U-Net or, without skips, a plain encoder-decoder."""

    type: Literal["unet"] = "unet"
    width: PositiveInt = 64
    """The channels of the first level."""
    levels: int = Field(8, ge=2, le=10)
    """How many times the image is halved."""
    norm: NormName = "batch"
    skips: bool = True
    dropout: float = Field(0.5, ge=0, lt=1)
    """Applied in training, to the decoder's levels from the fifth to the last but one, counted from the image."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 2**self.levels

    @property
    def smallest(self) -> int:
        """The smallest height and width that the network takes."""
        return self.multiple

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return initialise(_UNet(self, inputs, outputs))


class _UNet(nn.Module):
    """Maps (N, inputs, H, W) to (N, outputs, H, W). Both `down` and `up` list their levels from the image inwards."""

    def __init__(self, config: UNetConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        self._use_skips = config.skips
        widths = doubling_widths(config.width, config.levels)
        skip_factor = 2 if config.skips else 1  # A concatenated skip doubles a decoder level's input channels.
        bias = config.norm != "batch"

        self.down = nn.ModuleList([nn.Conv2d(inputs, widths[0], 4, stride=2, padding=1, bias=bias)])
        self.up = nn.ModuleList([nn.ConvTranspose2d(skip_factor * widths[0], outputs, 4, stride=2, padding=1)])
        for level in range(1, config.levels):
            outer_width, inner_width = widths[level - 1], widths[level]
            innermost = level == config.levels - 1

            down_conv = nn.Conv2d(outer_width, inner_width, 4, stride=2, padding=1, bias=bias)
            down_norm = norm("none" if innermost else config.norm, inner_width)
            self.down.append(nn.Sequential(nn.LeakyReLU(LEAKY_SLOPE), down_conv, down_norm))

            up_inputs = inner_width if innermost else skip_factor * inner_width
            up_conv = nn.ConvTranspose2d(up_inputs, outer_width, 4, stride=2, padding=1, bias=bias)
            dropout = config.dropout if level >= _FIRST_DROPOUT_LEVEL and not innermost else 0
            self.up.append(nn.Sequential(up_conv, norm(config.norm, outer_width), nn.Dropout(dropout)))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        skips.pop()  # The bottleneck is the decoder's input, not a skip.
        for up in reversed(self.up):
            x = up(F.relu(x))
            if skips and self._use_skips:
                x = torch.cat([skips.pop(), x], 1)
        return x
