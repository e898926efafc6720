"""The fully connected networks of Cadena et al.'s multimodal auto-encoder. They take images of one fixed size."""

from typing import Literal

from pydantic import PositiveInt
from torch import nn

from ..settings import Settings, Size
from .layers import LEAKY_SLOPE


class FusionConfig(Settings):
    """One route through the auto-encoder: the source's encoder, the shared layer and the target's decoder."""

    type: Literal["fusion"] = "fusion"
    size: Size
    hidden: PositiveInt
    """The units in each hidden layer."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 1

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return route_network(ModalityEncoder(self, inputs), ModalityDecoder(self, outputs))


class ModalityEncoder(nn.Module):
    """One modality's encoder, in two parts.

    `outer` maps an image (N, C, H, W) to features (N, hidden). `inner` is this modality's columns of the shared layer:
    a linear layer on all modalities' concatenated features is the sum of one linear layer on each.
    """

    def __init__(self, config: FusionConfig, channels: int) -> None:
        super().__init__()
        image_values = channels * config.size[0] * config.size[1]
        self.outer = nn.Sequential(nn.Flatten(), nn.Linear(image_values, config.hidden), nn.LeakyReLU(LEAKY_SLOPE))
        self.inner = nn.Linear(config.hidden, config.hidden)


class ModalityDecoder(nn.Module):
    """One modality's decoder, in two parts.

    `inner` maps the shared layer (N, hidden), before its activation, to this modality's features (N, hidden).
    `outer` maps those to an image (N, C, H, W).
    """

    def __init__(self, config: FusionConfig, channels: int) -> None:
        super().__init__()
        image_values = channels * config.size[0] * config.size[1]
        self.inner = nn.Sequential(
            nn.LeakyReLU(LEAKY_SLOPE),
            nn.Linear(config.hidden, config.hidden),
            nn.LeakyReLU(LEAKY_SLOPE),
        )
        self.outer = nn.Sequential(nn.Linear(config.hidden, image_values), nn.Unflatten(1, (channels, *config.size)))


def route_network(encoder: ModalityEncoder, decoder: ModalityDecoder) -> nn.Module:
    """Chain an encoder and a decoder, sharing their weights. The other modalities count as absent."""
    return nn.Sequential(encoder.outer, encoder.inner, decoder.inner, decoder.outer)
