"""The generators of StackGAN and StackGAN++.

Both take noise z (N, latent) and a condition (N, inputs). They generate an image of a quarter of the height and width,
and then the full-size image (N, outputs, H, W). Images are returned before the output's activation.
"""

import math
from itertools import pairwise
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..modalities.base import full_precision
from ..settings import Settings, Size
from .latent import DecoderConfig, reparameterise
from .layers import RunningNorm, initialise

DOUBLINGS = 2
"""How many times the smallest image's height and width are doubled to reach full size."""
ENLARGEMENT = 2**DOUBLINGS


class StackedShape(Settings):
    """What a run's `generator` key says about a StackGAN."""

    width: PositiveInt = 64
    """The channels next to the smallest image."""
    levels: int = Field(4, ge=1, le=6)
    """How many times the first feature map is doubled to reach the smallest image's size."""
    blocks: PositiveInt = 2
    """The residual blocks after each point where the condition is concatenated to a feature map."""
    condition: PositiveInt = 128
    """The length of the augmented condition."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return ENLARGEMENT * 2**self.levels


class StackedConfig(StackedShape):
    """A StackGAN's shape, with its full image size and the length of its noise vector."""

    type: Literal["stackgan", "stackgan_pp"]
    size: Size
    latent: PositiveInt

    def build(self, inputs: int, outputs: int) -> nn.Module:
        if self.type == "stackgan":
            return TwoStages(FirstStage(self, inputs, outputs), SecondStage(self, inputs, outputs))
        return TreeGenerator(self, inputs, outputs)

    def trunk(self, outputs: int) -> nn.Sequential:
        """Build a DCGAN generator from [z, augmented condition] to `outputs` channels at the smallest size."""
        size = (self.size[0] // ENLARGEMENT, self.size[1] // ENLARGEMENT)
        decoder = DecoderConfig(width=self.width, levels=self.levels, size=size, latent=self.latent + self.condition)
        return decoder.build(0, outputs)


class ConditioningAugmentation(nn.Linear):
    """Maps each condition to a Gaussian. It returns a sample in training mode, and the mean in evaluation mode."""

    def moments(self, condition: Tensor) -> tuple[Tensor, ...]:
        """Return the Gaussian's mean and log-variance, each half of the layer's outputs."""
        return full_precision(super().forward(condition)).chunk(2, 1)

    def forward(self, condition: Tensor) -> Tensor:
        mean, log_variance = self.moments(condition)
        return reparameterise(mean, log_variance) if self.training else mean


def _with_norm_relu(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    return initialise(nn.Sequential(conv, RunningNorm(conv.out_channels), nn.ReLU()))


def _up_block(inputs: int, outputs: int) -> nn.Module:
    return _with_norm_relu(nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1))


class _JoiningBlock(nn.Module):
    """Concatenates the augmented condition to every position of a feature map, and applies residual blocks."""

    def __init__(self, config: StackedConfig, width: int) -> None:
        super().__init__()
        self.mix = _with_norm_relu(nn.Conv2d(width + config.condition, width, 1))
        self.blocks = nn.ModuleList(
            _with_norm_relu(nn.Conv2d(width, width, 3, padding=1)) for _ in range(config.blocks)
        )

    def forward(self, x: Tensor, augmented: Tensor) -> Tensor:
        """Map `x` (N, width, H, W) and `augmented` (N, condition) to (N, width, H, W)."""
        tiled = augmented.to(x.dtype)[..., None, None].expand(-1, -1, *x.shape[2:])
        x = self.mix(torch.cat([x, tiled], 1))
        for block in self.blocks:
            x = x + block(x)
        return x


class FirstStage(nn.Module):
    """StackGAN's Stage I: from noise and a condition to the small image."""

    def __init__(self, config: StackedConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        self.augmentation = ConditioningAugmentation(inputs, 2 * config.condition)
        self.trunk = config.trunk(outputs)

    def forward(self, z: Tensor, condition: Tensor) -> Tensor:
        image: Tensor = self.trunk(torch.cat([z, self.augmentation(condition)], 1))
        return image


class SecondStage(nn.Module):
    """StackGAN's Stage II: from the small image and the condition to the full-size image. It takes no noise vector."""

    def __init__(self, config: StackedConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        width = config.width
        half_width = math.ceil(width / 2)
        self.augmentation = ConditioningAugmentation(inputs, 2 * config.condition)
        self.encode = nn.Sequential(
            _with_norm_relu(nn.Conv2d(outputs, width, 3, padding=1)),
            _with_norm_relu(nn.Conv2d(width, 2 * width, 4, stride=2, padding=1)),
        )
        self.join = _JoiningBlock(config, 2 * width)
        self.enlarge = nn.Sequential(
            _up_block(2 * width, width),
            _up_block(width, half_width),
            initialise(nn.ConvTranspose2d(half_width, outputs, 4, stride=2, padding=1)),
        )

    def forward(self, small_image: Tensor, condition: Tensor) -> Tensor:
        features = self.encode(F.tanh(small_image))
        features = self.join(features, self.augmentation(condition))
        image: Tensor = self.enlarge(features)
        return image


class TwoStages(nn.Module):
    """StackGAN's whole generator. Only an image passes from the first stage to the second."""

    def __init__(self, first: FirstStage, second: SecondStage) -> None:
        super().__init__()
        self.first = first
        self.second = second

    def forward(self, z: Tensor, condition: Tensor) -> Tensor:
        image: Tensor = self.second(self.first(z, condition), condition)
        return image


class TreeGenerator(nn.Module):
    """StackGAN++'s generator. Features pass from scale to scale, and an image head branches off at each scale."""

    def __init__(self, config: StackedConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = [math.ceil(config.width / 2**scale) for scale in range(DOUBLINGS + 1)]
        self.augmentation = ConditioningAugmentation(inputs, 2 * config.condition)
        self.trunk = config.trunk(widths[0]).extend([RunningNorm(widths[0]), nn.ReLU()])
        self.joins = nn.ModuleList(_JoiningBlock(config, width) for width in widths[:-1])
        self.doublings = nn.ModuleList(_up_block(in_width, out_width) for in_width, out_width in pairwise(widths))
        self.heads = nn.ModuleList(initialise(nn.Conv2d(width, outputs, 3, padding=1)) for width in widths)

    def images(self, z: Tensor, condition: Tensor) -> list[Tensor]:
        """Return the images at a quarter, a half and all of the full height and width."""
        augmented = self.augmentation(condition)
        scales = [self.trunk(torch.cat([z, augmented], 1))]
        for join, up_block in zip(self.joins, self.doublings, strict=True):
            scales.append(up_block(join(scales[-1], augmented)))
        return [head(features) for head, features in zip(self.heads, scales, strict=True)]

    def forward(self, z: Tensor, condition: Tensor) -> Tensor:
        return self.images(z, condition)[-1]
