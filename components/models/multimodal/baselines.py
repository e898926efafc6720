"""The single-encoder baselines of Kanezaki et al.

They have the multimodal encoder-decoder's networks and losses, but only its routes from the first modality: the loss is
the sum of each decoder's direct loss on that one encoder's output.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ..translation.base import TwoModalities
from .base import Group
from .multimodal import PRESETS, Multimodal, MultimodalConfig


class EncDecs(Multimodal):
    """The chapter's "enc-decs": one encoder, and a decoder for each other modality."""

    summary = "From the first modality to each of the others, with one encoder."
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        name: {**preset, "unpaired": "none"} for name, preset in PRESETS.items()
    }

    def route_modalities(self) -> Sequence[tuple[str, str]]:
        source, *targets = self.config.modalities
        return [(source, target) for target in targets]

    def learns_from(self, group: Group) -> bool:
        """Train only on scenes that have the source and at least one target."""
        source = self.config.modalities[0]
        return source in group and len(group) > 1


class EncDecConfig(MultimodalConfig, TwoModalities):
    """The settings of `multimodal`, for exactly two modalities."""


class EncDec(EncDecs):
    """The chapter's "enc-dec": one encoder and one decoder."""

    summary = "One direction, with one encoder and one decoder."
    schema = EncDecConfig
