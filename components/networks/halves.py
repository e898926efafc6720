"""Generators that are put together from the parts of a ResNet: pix2pixHD's and UNIT's."""

from typing import Literal

import torch.nn.functional as F
from pydantic import NonNegativeInt
from torch import Tensor, nn

from .layers import initialise
from .resnet import ResNetShape


class EnhancedConfig(ResNetShape):
    """The shape of the global generator, which works at half size. The enhancer is half as wide."""

    type: Literal["enhanced"] = "enhanced"
    enhancer_blocks: NonNegativeInt = 3

    @property
    def multiple(self) -> int:
        return 2 * super().multiple

    def build(self, inputs: int, outputs: int) -> nn.Module:
        coarse = nn.Sequential(self.down(inputs), self.residuals(self.blocks), self.up())
        return initialise(Enhanced(coarse, _Enhancer(self, inputs, outputs)))


class _Enhancer(nn.Module):
    def __init__(self, config: EnhancedConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        shape = config.changed({"width": config.width // 2, "levels": 1})
        self.front = shape.down(inputs)
        self.back = nn.Sequential(shape.residuals(config.enhancer_blocks), shape.up(), shape.last(outputs))

    def forward(self, x: Tensor, coarse: Tensor) -> Tensor:
        output: Tensor = self.back(self.front(x) + coarse)
        return output


class Enhanced(nn.Module):
    """The global generator's last feature map is added to the enhancer's."""

    def __init__(self, coarse: nn.Module, enhancer: nn.Module) -> None:
        super().__init__()
        self.coarse, self.enhancer = coarse, enhancer

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.enhancer(x, self.coarse(F.avg_pool2d(x, 2)))
        return output


class BridgedConfig(ResNetShape):
    """One of UNIT's translations: an encoder, a shared block on each side of the latent, and a decoder."""

    type: Literal["bridged"] = "bridged"

    def encoder(self, inputs: int) -> nn.Module:
        return initialise(nn.Sequential(self.down(inputs), self.residuals(self.blocks)))

    def shared(self) -> nn.Module:
        return initialise(self.residuals(1))

    def decoder(self, outputs: int) -> nn.Module:
        return initialise(nn.Sequential(self.residuals(self.blocks), self.up(), self.last(outputs)))

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(self.encoder(inputs), self.shared(), self.shared(), self.decoder(outputs))
