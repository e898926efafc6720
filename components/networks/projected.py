"""tandem's discriminator: small trained heads on fixed features of an image, as in Projected GAN."""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from ..backbones.pretrained import Frozen
from ..modalities.base import full_precision
from ..settings import Settings

MULTIPLE = 16
"""Height and width must be multiples of this."""
_LEAKY_SLOPE = 0.2


class ProjectedConfig(Settings):
    """The size of the discriminator."""

    width: PositiveInt = 64
    """The channels of each head."""


class PixelFeatures(Frozen):
    """Stands in for `ResNetFeatures` with no pretraining: each position's features are the pixels of a patch."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.channels = (4 * inputs, 16 * inputs, 16 * inputs, 16 * inputs)

    def forward(self, images: Tensor) -> list[Tensor]:
        """From (N, C, H, W) to maps at 1/2 to 1/16 of the size: 2×2 patches, then 4×4 patches at three scales."""
        features = [F.pixel_unshuffle(images, 2)]
        for factor in (1, 2, 4):
            features.append(F.pixel_unshuffle(F.avg_pool2d(images, factor), 4))
        return features


class DiscriminatorOutput(NamedTuple):
    """What one head gives for each position."""

    logits: Tensor
    """(N, 1, h, w). Higher means real."""
    condition_logits: Tensor
    """(N, condition channels, h, w): the head's prediction of the condition from the features alone."""


class ProjectedDiscriminator(nn.Module):
    """Tells real from generated at each position, with one head for the features at 1/4, 1/8 and 1/16 of the size.

    The condition is the generator's input. It enters by projection: its inner product with an embedding of the
    features is added to the logits. With no condition channels, the discriminator is unconditional.
    """

    def __init__(self, config: ProjectedConfig, feature_channels: Sequence[int], condition_channels: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList()
        for level, inputs in enumerate(feature_channels[1:]):
            stride = 2 if level == 0 else 1
            head = nn.Sequential(
                nn.Conv2d(inputs, config.width, 1),
                nn.LeakyReLU(_LEAKY_SLOPE),
                nn.Conv2d(config.width, config.width, 3, stride, padding=1),
                nn.LeakyReLU(_LEAKY_SLOPE),
                nn.Conv2d(config.width, 1 + 2 * condition_channels, 1),
            )
            self.heads.append(head)

    def forward(self, features: Sequence[Tensor], condition: Tensor) -> list[DiscriminatorOutput]:
        """Take an image's four feature maps, of which the finest is not used, and its condition (N, C, H, W)."""
        channels = condition.shape[1]
        outputs = []
        for head, feature_map in zip(self.heads, features[1:], strict=True):
            logits, embedding, condition_logits = full_precision(head(feature_map)).split([1, channels, channels], 1)
            if channels:
                pooled_condition = F.adaptive_avg_pool2d(condition, embedding.shape[2:])
                logits = logits + (embedding * pooled_condition).sum(1, keepdim=True)
            outputs.append(DiscriminatorOutput(logits, condition_logits))
        return outputs
