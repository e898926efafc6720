"""The PatchGAN critic, which scores each overlapping patch of an image."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..settings import Settings
from .layers import NormName, initialise, norm


class PatchGanConfig(Settings):
    width: PositiveInt = 64
    levels: int = Field(3, ge=1, le=6)
    """How many times the image is halved. Three give patches of 70×70."""
    norm: NormName = "instance"

    @property
    def smallest(self) -> int:
        return 3 * 2**self.levels


class PatchGan(nn.Module):
    """Takes a candidate, and then any condition, which it joins along the channels."""

    def __init__(self, config: PatchGanConfig, inputs: int) -> None:
        super().__init__()
        widths = [config.width * min(2**level, 8) for level in range(config.levels + 1)]
        layers = [nn.Conv2d(inputs, widths[0], 4, 2, 1), nn.LeakyReLU(0.2, inplace=True)]
        for level in range(1, config.levels + 1):
            layers += [
                nn.Conv2d(
                    widths[level - 1],
                    widths[level],
                    4,
                    2 if level < config.levels else 1,
                    1,
                    bias=config.norm != "batch",
                ),
                norm(config.norm, widths[level]),
                nn.LeakyReLU(0.2),
            ]
        self.layers = initialise(nn.Sequential(*layers, nn.Conv2d(widths[-1], 1, 4, 1, 1)))

    def features(self, x: Tensor) -> list[Tensor]:
        """Each hidden layer's activations, and then the scores."""
        outputs = [(layer, x := layer(x)) for layer in self.layers]
        return [*(y for layer, y in outputs if isinstance(layer, nn.LeakyReLU)), x.to(torch.get_default_dtype())]

    def forward(self, candidate: Tensor, condition: Tensor | None = None) -> Tensor:
        scores: Tensor = self.layers(candidate if condition is None else torch.cat([candidate, condition], 1))
        return scores.to(torch.get_default_dtype())
