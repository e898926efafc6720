"""The multimodal model, limited to the routes from its first modality."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from ..translation.base import TwoModalities
from .base import Group
from .multimodal import PRESETS, Multimodal, MultimodalConfig


class EncDecs(Multimodal):
    summary = "From the first modality to each of the others, with one encoder."
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        name: {**preset, "unpaired": "none"} for name, preset in PRESETS.items()
    }

    def ends(self) -> Sequence[tuple[str, str]]:
        source, *targets = self.config.modalities
        return [(source, target) for target in targets]

    def learns_from(self, group: Group) -> bool:
        return len(group) > 1 and self.config.modalities[0] in group


class EncDecConfig(MultimodalConfig, TwoModalities):
    pass


class EncDec(EncDecs):
    summary = "One direction, with one encoder and one decoder."
    schema = EncDecConfig
