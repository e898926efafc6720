"""tandem's critic: small heads on fixed features of an image, at 1/4, 1/8 and 1/16 of its size."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from ..backbones.pretrained import Frozen, imagenet_normalise, timm_network
from ..backbones.weights import RESNET18
from ..modalities.base import full_precision
from ..settings import Settings

MULTIPLE = 16
"""Height and width must be multiples of this."""


class ProjectedConfig(Settings):
    width: PositiveInt = 64


class ResNetFeatures(Frozen):
    """ResNet-18's features at 1/2 to 1/16 of the size, halved to a spread of about 1."""

    channels = (64, 64, 128, 256)

    def __init__(self) -> None:
        super().__init__()
        self.network = timm_network(RESNET18, features_only=True, out_indices=range(4)).eval()
        layers = [(name, layer) for name, layer in self.network.named_modules() if list(layer.parameters(False))]
        for (name, convolution), (norm_name, norm) in zip(layers[::2], layers[1::2], strict=True):
            self.network.set_submodule(name, fuse_conv_bn_eval(convolution, norm))
            self.network.set_submodule(norm_name, nn.Identity())
        self.freeze()

    def forward(self, picture: Tensor) -> list[Tensor]:
        rgb = imagenet_normalise(picture).contiguous(memory_format=torch.channels_last)
        return [features / 2 for features in self.network(rgb)]


class PixelFeatures(Frozen):
    """Features that need no pretraining: the pixels of each patch, at the same four scales."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.channels = (4 * inputs, *[16 * inputs] * 3)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [F.pixel_unshuffle(x, 2), *(F.pixel_unshuffle(F.avg_pool2d(x, shrink), 4) for shrink in (1, 2, 4))]


class Verdict(NamedTuple):
    scores: Tensor
    reading: Tensor
    """The condition that the head reads off the features, before its activation."""


class ProjectedDiscriminator(nn.Module):
    """Scores each place, given the condition there. A condition of no channels makes it unconditional."""

    def __init__(self, config: ProjectedConfig, channels: Sequence[int], condition: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(inputs, config.width, 1),
                nn.LeakyReLU(0.2),
                nn.Conv2d(config.width, config.width, 3, 2 if level == 0 else 1, 1),
                nn.LeakyReLU(0.2),
                nn.Conv2d(config.width, 1 + 2 * condition, 1),
            )
            for level, inputs in enumerate(channels[1:])
        )

    def forward(self, features: Sequence[Tensor], condition: Tensor) -> list[Verdict]:
        verdicts, width = [], condition.shape[1]
        for head, layer in zip(self.heads, features[1:], strict=True):
            scores, fit, reading = full_precision(head(layer)).split([1, width, width], 1)
            if width:
                scores = scores + (fit * F.adaptive_avg_pool2d(condition, fit.shape[2:])).sum(1, keepdim=True)
            verdicts.append(Verdict(scores, reading))
        return verdicts
