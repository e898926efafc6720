"""The chapter's encoder and decoder: seven convolutions each, around two poolings that the decoder undoes.

Every encoder gives a `Code` of one shape, so any decoder takes any encoder's.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from ..backbones.frozen import BackboneAdapter, Features
from ..settings import Settings
from .layers import RunningNorm

_LENS_DROPOUT = 0.2


class CodecShape(Settings):
    width: PositiveInt = 64
    skips: bool = True

    @property
    def multiple(self) -> int:
        return 4


class CodecConfig(CodecShape):
    type: Literal["codec"] = "codec"
    lens: PositiveFloat | None = None
    """The zoom of the encoder's lens, if it has one."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(Encoder(self, inputs), Decoder(self, outputs))


class Code(NamedTuple):
    """Skips and switches are at full and at half size. A switch is 1 where pooling found its maximum."""

    latent: Tensor
    skip_full: Tensor
    skip_half: Tensor
    switches_full: Tensor
    switches_half: Tensor

    def split(self, count: int) -> list["Code"]:
        return [Code(*parts) for parts in zip(*(tensor.chunk(count) for tensor in self), strict=True)]


def joined(codes: Sequence[Code]) -> Code:
    return codes[0] if len(codes) == 1 else Code(*map(torch.cat, zip(*codes, strict=True)))


def _convolutions(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, RunningNorm(after), nn.ReLU()]
    return nn.Sequential(*layers)


def _pool(x: Tensor) -> tuple[Tensor, Tensor]:
    pooled, places = F.max_pool2d(x, 2, return_indices=True)
    with torch.autocast(x.device.type, enabled=False):
        switches = torch.zeros_like(x)
        switches.flatten(2).scatter_(2, places.flatten(2), 1)
    return pooled, switches


class Encoder(nn.Module):
    def __init__(self, config: CodecConfig, inputs: int) -> None:
        super().__init__()
        width = config.width
        self.full_size = _convolutions(inputs, width, width)
        self.half_size = _convolutions(width, 2 * width, 2 * width)
        self.quarter_size = _convolutions(2 * width, *[4 * width] * 3)
        self.sight = BackboneAdapter(config.lens, 4 * width) if config.lens else None

    def forward(self, x: Tensor, features: Features | None = None) -> Code:
        pooled, switches_full = _pool(skip_full := self.full_size(x))
        pooled, switches_half = _pool(skip_half := self.half_size(pooled))
        latent = self.quarter_size(pooled)
        if self.sight:
            latent = self.sight(latent, x, features, _LENS_DROPOUT * self.training)
        return Code(latent, skip_full, skip_half, switches_full, switches_half)


class Decoder(nn.Module):
    def __init__(self, config: CodecShape, outputs: int) -> None:
        super().__init__()
        self._skips = config.skips
        width, joins = config.width, 1 + config.skips
        self.quarter_size = _convolutions(*[4 * width] * 3, 2 * width)
        self.half_size = _convolutions(joins * 2 * width, 2 * width, width)
        self.full_size = _convolutions(joins * width, width).append(nn.Conv2d(width, outputs, 3, padding=1))

    def forward(self, code: Code) -> Tensor:
        x: Tensor = self.quarter_size(code.latent)
        for layers, switches, skip in (
            (self.half_size, code.switches_half, code.skip_half),
            (self.full_size, code.switches_full, code.skip_full),
        ):
            x = F.interpolate(x, scale_factor=2) * switches
            x = layers(torch.cat([x, skip], 1) if self._skips else x)
        return x
