"""What a saved model takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..modalities import Modality
from .description import Description, SavedRoute

Noise = Tensor | int
"""Latent codes (N, latent) for a network that starts from them, or a seed for one that has dropout."""


@dataclass(frozen=True, eq=False)
class Prediction:
    """A network's output for a batch. `values` and `confidence` are each computed on first use."""

    target: Modality
    encoded: Tensor
    """(N, C, H, W), such as a probability for each class."""

    @cached_property
    def values(self) -> Tensor:
        """(N, C, H, W) in the target's values: levels, class numbers or metres."""
        return self.target.decode(self.encoded)

    @cached_property
    def confidence(self) -> Tensor | None:
        """(N, 1, H, W) in [0, 1], or None if the target's kind has none. For labels, the top class's probability."""
        confidence = self.target.confidence(self.encoded)
        # Resizing and blending can round a probability to just over 1.
        return None if confidence is None else confidence.clamp(0, 1)


def encode_inputs(description: Description, route: SavedRoute, inputs: Mapping[str, Tensor]) -> Tensor:
    """Encode each source's values, and concatenate them in the route's order as its network's input (N, C, H, W)."""
    parts = [description.modalities[name].encode(inputs[name]) for name in route.sources]
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
