"""The fully connected parts of Cadena's multimodal auto-encoder, which takes one image size."""

from typing import Literal

from pydantic import PositiveInt
from torch import nn

from ..settings import Settings, Size


class FusionConfig(Settings):
    type: Literal["fusion"] = "fusion"
    size: Size
    hidden: PositiveInt

    @property
    def multiple(self) -> int:
        return 1

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return path(Inlet(self, inputs), Outlet(self, outputs))


class Inlet(nn.Module):
    """A modality's encoder, and its columns of the shared layer."""

    def __init__(self, config: FusionConfig, channels: int) -> None:
        super().__init__()
        values = channels * config.size[0] * config.size[1]
        self.outer = nn.Sequential(nn.Flatten(), nn.Linear(values, config.hidden), nn.LeakyReLU(0.2))
        self.inner = nn.Linear(config.hidden, config.hidden)


class Outlet(nn.Module):
    """A modality's decoder. `inner` takes the sum of the inlets' results."""

    def __init__(self, config: FusionConfig, channels: int) -> None:
        super().__init__()
        values = channels * config.size[0] * config.size[1]
        self.inner = nn.Sequential(nn.LeakyReLU(0.2), nn.Linear(config.hidden, config.hidden), nn.LeakyReLU(0.2))
        self.outer = nn.Sequential(nn.Linear(config.hidden, values), nn.Unflatten(1, (channels, *config.size)))


def path(inlet: Inlet, outlet: Outlet) -> nn.Module:
    """From one modality to another, with the rest absent."""
    return nn.Sequential(inlet.outer, inlet.inner, outlet.inner, outlet.outer)
