"""The StackGANs' generators, from noise and a condition vector to an image, by way of one a quarter as large."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..modalities.base import full_precision
from ..settings import Settings, Size
from .latent import DecoderConfig, draw
from .layers import RunningNorm, initialise


class StackedShape(Settings):
    width: PositiveInt = 64
    levels: int = Field(4, ge=1, le=6)
    """How many times the smallest image is halved."""
    blocks: PositiveInt = 2
    condition: PositiveInt = 128
    """The length of the augmented condition."""

    @property
    def multiple(self) -> int:
        return 4 * 2**self.levels


class StackedConfig(StackedShape):
    type: Literal["stackgan", "stackgan_pp"]
    size: Size
    latent: PositiveInt

    def build(self, inputs: int, outputs: int) -> nn.Module:
        if self.type == "stackgan":
            return TwoStages(FirstStage(self, inputs, outputs), SecondStage(self, inputs, outputs))
        return Tree(self, inputs, outputs)

    def trunk(self, outputs: int) -> nn.Sequential:
        size, latent = (self.size[0] // 4, self.size[1] // 4), self.latent + self.condition
        return DecoderConfig(width=self.width, levels=self.levels, size=size, latent=latent).build(0, outputs)


class Augmentation(nn.Linear):
    """Conditioning augmentation: a Gaussian for each condition. After training it gives the mean."""

    def moments(self, condition: Tensor) -> tuple[Tensor, ...]:
        """The mean, and the logarithm of the variance."""
        return full_precision(super().forward(condition)).chunk(2, 1)

    def forward(self, condition: Tensor) -> Tensor:
        mean, log_variance = self.moments(condition)
        return draw(mean, log_variance) if self.training else mean


def _activated(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return initialise(nn.Sequential(layer, RunningNorm(layer.out_channels), nn.ReLU()))


def _head(width: int, outputs: int) -> nn.Module:
    return initialise(nn.Conv2d(width, outputs, 3, padding=1))


class _Join(nn.Module):
    """Tiles the condition over a feature map, and mixes them in residual blocks."""

    def __init__(self, config: StackedConfig, width: int) -> None:
        super().__init__()
        self.mix = _activated(nn.Conv2d(width + config.condition, width, 1))
        self.blocks = nn.ModuleList(_activated(nn.Conv2d(width, width, 3, padding=1)) for _ in range(config.blocks))

    def forward(self, x: Tensor, c: Tensor) -> Tensor:
        x = self.mix(torch.cat([x, c.to(x.dtype)[..., None, None].expand(-1, -1, *x.shape[2:])], 1))
        for block in self.blocks:
            x = x + block(x)
        return x


def _doubling(before: int, after: int) -> nn.Module:
    return _activated(nn.ConvTranspose2d(before, after, 4, 2, 1))


class FirstStage(nn.Module):
    def __init__(self, config: StackedConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        self.augmentation, self.trunk = Augmentation(inputs, 2 * config.condition), config.trunk(outputs)

    def forward(self, z: Tensor, condition: Tensor) -> Tensor:
        image: Tensor = self.trunk(torch.cat([z, self.augmentation(condition)], 1))
        return image


class SecondStage(nn.Module):
    def __init__(self, config: StackedConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        width, half = config.width, -(-config.width // 2)
        self.augmentation = Augmentation(inputs, 2 * config.condition)
        self.encode = nn.Sequential(
            _activated(nn.Conv2d(outputs, width, 3, padding=1)), _activated(nn.Conv2d(width, 2 * width, 4, 2, 1))
        )
        self.join = _Join(config, 2 * width)
        self.enlarge = nn.Sequential(
            _doubling(2 * width, width), _doubling(width, half), initialise(nn.ConvTranspose2d(half, outputs, 4, 2, 1))
        )

    def forward(self, small: Tensor, condition: Tensor) -> Tensor:
        image: Tensor = self.enlarge(self.join(self.encode(F.tanh(small)), self.augmentation(condition)))
        return image


class TwoStages(nn.Module):
    """StackGAN: the second stage sees only the first one's image."""

    def __init__(self, first: FirstStage, second: SecondStage) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, z: Tensor, condition: Tensor) -> Tensor:
        image: Tensor = self.second(self.first(z, condition), condition)
        return image


class Tree(nn.Module):
    """StackGAN++: one trunk, whose features pass from scale to scale, with an image branching off at each."""

    def __init__(self, config: StackedConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = [-(-config.width // 2**scale) for scale in range(3)]
        self.augmentation = Augmentation(inputs, 2 * config.condition)
        self.trunk = config.trunk(widths[0]).extend([RunningNorm(widths[0]), nn.ReLU()])
        self.joins = nn.ModuleList(_Join(config, width) for width in widths[:2])
        self.doublings = nn.ModuleList(map(_doubling, widths, widths[1:]))
        self.heads = nn.ModuleList(_head(width, outputs) for width in widths)

    def images(self, z: Tensor, condition: Tensor) -> list[Tensor]:
        """From the smallest to the largest."""
        c = self.augmentation(condition)
        scales = [self.trunk(torch.cat([z, c], 1))]
        for join, doubling in zip(self.joins, self.doublings, strict=True):
            scales.append(doubling(join(scales[-1], c)))
        return [head(features) for head, features in zip(self.heads, scales, strict=True)]

    def forward(self, z: Tensor, condition: Tensor) -> Tensor:
        return self.images(z, condition)[-1]
