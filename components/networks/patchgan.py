"""The PatchGAN discriminator, which scores each overlapping patch of an image."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..settings import Settings
from .layers import LEAKY_SLOPE, NormName, doubling_widths, initialise, norm


class PatchGanConfig(Settings):
    """The settings of a PatchGAN. The defaults are pix2pix's, with instance norm."""

    width: PositiveInt = 64
    """The channels of the first layer."""
    levels: int = Field(3, ge=1, le=6)
    """How many times the image is halved. Three give a receptive field of 70×70."""
    norm: NormName = "instance"

    @property
    def smallest(self) -> int:
        """The smallest height and width that give a score: the last two convolutions each lose a row and a column."""
        return 3 * 2**self.levels


class PatchGan(nn.Module):
    """Maps images (N, C, H, W) to a grid of raw scores (N, 1, h, w). `inputs` counts a condition's channels too."""

    def __init__(self, config: PatchGanConfig, inputs: int) -> None:
        super().__init__()
        widths = doubling_widths(config.width, config.levels + 1)
        bias = config.norm != "batch"
        layers = [nn.Conv2d(inputs, widths[0], 4, stride=2, padding=1), nn.LeakyReLU(LEAKY_SLOPE, inplace=True)]
        for level in range(1, config.levels + 1):
            stride = 2 if level < config.levels else 1
            layers += [
                nn.Conv2d(widths[level - 1], widths[level], 4, stride=stride, padding=1, bias=bias),
                norm(config.norm, widths[level]),
                nn.LeakyReLU(LEAKY_SLOPE),
            ]
        layers.append(nn.Conv2d(widths[-1], 1, 4, stride=1, padding=1))
        self.layers = initialise(nn.Sequential(*layers))

    def features_and_scores(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return each hidden layer's activations, for feature matching, and the scores."""
        features = []
        for layer in self.layers:
            x = layer(x)
            if isinstance(layer, nn.LeakyReLU):
                features.append(x)
        return features, x.to(torch.get_default_dtype())

    def forward(self, candidate: Tensor, condition: Tensor | None = None) -> Tensor:
        """Score `candidate`. A `condition` is concatenated after it, along the channels."""
        x = candidate if condition is None else torch.cat([candidate, condition], 1)
        scores: Tensor = self.layers(x)
        return scores.to(torch.get_default_dtype())
