"""pix2pix's generator: an encoder and a decoder with a skip at every level."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..settings import Settings
from .layers import NormName, initialise, norm


class UNetConfig(Settings):
    type: Literal["unet"] = "unet"
    width: PositiveInt = 64
    levels: int = Field(8, ge=2, le=10)
    """How many times the image is halved."""
    norm: NormName = "batch"
    skips: bool = True
    dropout: float = Field(0.5, ge=0, lt=1)
    """Applied in training, to the decoder's levels from the fifth to the last but one."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 2**self.levels

    @property
    def smallest(self) -> int:
        return self.multiple

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return initialise(_UNet(self, inputs, outputs))


class _UNet(nn.Module):
    def __init__(self, config: UNetConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = [config.width * min(2**level, 8) for level in range(config.levels)]
        self._joins = joins = 1 + config.skips
        bias = config.norm != "batch"
        self.down = nn.ModuleList([nn.Conv2d(inputs, widths[0], 4, 2, 1, bias=bias)])
        self.up = nn.ModuleList([nn.ConvTranspose2d(joins * widths[0], outputs, 4, 2, 1)])
        for level in range(1, config.levels):
            outer, inner, innermost = widths[level - 1], widths[level], level == config.levels - 1
            down = [nn.LeakyReLU(0.2), nn.Conv2d(outer, inner, 4, 2, 1, bias=bias)]
            up = [nn.ConvTranspose2d(inner if innermost else joins * inner, outer, 4, 2, 1, bias=bias)]
            dropout = nn.Dropout(config.dropout if level >= 4 and not innermost else 0)
            self.down.append(nn.Sequential(*down, norm("none" if innermost else config.norm, inner)))
            self.up.append(nn.Sequential(*up, norm(config.norm, outer), dropout))

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        skips.pop()
        for up in reversed(self.up):
            x = up(F.relu(x))
            if skips and self._joins > 1:
                x = torch.cat([skips.pop(), x], 1)
        return x
