"""The multimodal model's encoder and decoder: seven convolutions each, around two poolings that the decoder undoes.

Every encoder gives a `Code` of one shape, so any decoder takes any encoder's.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from ..backbones.adapter import BackboneAdapter
from ..backbones.config import BackboneConfig
from ..backbones.frozen import SceneFeatures
from ..settings import Settings
from .layers import RunningNorm

_BACKBONE_DROPOUT = 0.2
"""The share of the backbone's feature channels that training drops."""


class CodecShape(Settings):
    """The size of the encoders and decoders, as a run's `generator` sets it."""

    width: PositiveInt = 64
    """The channels at full size. They double at each pooling."""
    skips: bool = True
    """Whether decoders take the encoder's features at full and half size."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 4


class CodecConfig(CodecShape):
    """All that it takes to build one encoder and decoder, as a saved model stores it."""

    type: Literal["codec"] = "codec"
    backbone: BackboneConfig | None = None
    """If set, the encoder adds this backbone's features to its latent."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(Encoder(self, inputs), Decoder(self, outputs))


class Code(NamedTuple):
    """An encoder's output. A switch is 1 where max pooling found its maximum, and 0 elsewhere."""

    latent: Tensor
    """(N, 4 × width, H/4, W/4)"""
    skip_full: Tensor
    """(N, width, H, W), as are `switches_full`."""
    skip_half: Tensor
    """(N, 2 × width, H/2, W/2), as are `switches_half`."""
    switches_full: Tensor
    switches_half: Tensor

    def split(self, count: int) -> list["Code"]:
        """Cut the batch into `count` equal batches."""
        chunks = [tensor.chunk(count) for tensor in self]
        return [Code(*tensors) for tensors in zip(*chunks, strict=True)]


def concatenate_codes(codes: Sequence[Code]) -> Code:
    """Join batches of codes into one batch."""
    if len(codes) == 1:
        return codes[0]
    return Code(*(torch.cat(tensors) for tensors in zip(*codes, strict=True)))


def _convolutions(*widths: int) -> nn.Sequential:
    """Return a 3×3 convolution, a norm and a ReLU from each width to the next."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        nn.init.kaiming_normal_(convolution.weight)
        layers += [convolution, RunningNorm(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


def _pool(x: Tensor) -> tuple[Tensor, Tensor]:
    """Max-pool (N, C, H, W) to half size. Also return the switches (N, C, H, W)."""
    pooled, indices = F.max_pool2d(x, 2, return_indices=True)
    with torch.autocast(x.device.type, enabled=False):
        switches = torch.zeros_like(x)
        switches.flatten(2).scatter_(2, indices.flatten(2), 1)
    return pooled, switches


class Encoder(nn.Module):
    """From one modality (N, inputs, H, W) to a `Code`."""

    def __init__(self, config: CodecConfig, inputs: int) -> None:
        super().__init__()
        width = config.width
        self.full_size = _convolutions(inputs, width, width)
        self.half_size = _convolutions(width, 2 * width, 2 * width)
        self.quarter_size = _convolutions(2 * width, 4 * width, 4 * width, 4 * width)
        self.adapter = BackboneAdapter(config.backbone, 4 * width) if config.backbone else None

    def forward(self, images: Tensor, features: SceneFeatures | None = None) -> Code:
        """Cached `features` take the place of running the backbone."""
        skip_full = self.full_size(images)
        pooled, switches_full = _pool(skip_full)
        skip_half = self.half_size(pooled)
        pooled, switches_half = _pool(skip_half)
        latent = self.quarter_size(pooled)
        if self.adapter:
            dropout = _BACKBONE_DROPOUT if self.training else 0.0
            latent = self.adapter(latent, images, features, dropout)
        return Code(latent, skip_full, skip_half, switches_full, switches_half)


class Decoder(nn.Module):
    """From any encoder's `Code` to one modality (N, outputs, H, W), before its activation."""

    def __init__(self, config: CodecShape, outputs: int) -> None:
        super().__init__()
        self._skips = config.skips
        width = config.width
        skip_factor = 2 if config.skips else 1
        self.quarter_size = _convolutions(4 * width, 4 * width, 4 * width, 2 * width)
        self.half_size = _convolutions(skip_factor * 2 * width, 2 * width, width)
        self.full_size = _convolutions(skip_factor * width, width)
        self.full_size.append(nn.Conv2d(width, outputs, 3, padding=1))

    def _unpool(self, x: Tensor, switches: Tensor, skip: Tensor) -> Tensor:
        """Double the size, with each value where the encoder's maximum was, and append the skip's channels."""
        x = F.interpolate(x, scale_factor=2) * switches
        return torch.cat([x, skip], 1) if self._skips else x

    def forward(self, code: Code) -> Tensor:
        x: Tensor = self.quarter_size(code.latent)
        x = self.half_size(self._unpool(x, code.switches_half, code.skip_half))
        x = self.full_size(self._unpool(x, code.switches_full, code.skip_full))
        return x
