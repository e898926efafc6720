"""The multimodal auto-encoder of Cadena, Dick and Reid (2016), which fuses whichever modalities it is given.

Each modality has a fully connected encoder and decoder, and all meet in one shared hidden layer. The loss is each
modality's squared reconstruction error, summed over its channels and averaged over the pixels. Unknown pixels add no
error. The inputs always have some values zeroed, and training has two stages:

1. Pretraining: each modality is a denoising auto-encoder of its own, without the shared layer.
2. Fusion: whole modalities are dropped from the input at random, and all are reconstructed through the shared layer.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ...errors import UserError
from ...networks.fusion import FusionConfig, ModalityDecoder, ModalityEncoder, route_network
from ...networks.generators import Generator
from ..base import Batch, Phase, Task, Terms
from ..losses import sum_terms
from .base import Group, ModulesByModality, MultimodalModel, SeveralModalities

_MASKING_NOISE = 0.1
"""The share of input values that are zeroed."""
_MODALITY_DROPOUT = 2 / 3
"""The probability that a modality is dropped from a scene's input. One is always kept."""
_MAX_WEIGHTS = 2**28


class MaeConfig(SeveralModalities):
    """The settings of `mae`."""

    hidden: PositiveInt = 1024
    """The units in each hidden layer."""
    pretraining: float = Field(0.2, ge=0, lt=1)
    """The first share of training, in which each modality is a denoising auto-encoder of its own."""


def _sample_present(inputs: Mapping[str, Tensor]) -> Tensor:
    """Choose at random which modalities of each scene the network gets, as booleans (modalities, N)."""
    images = next(iter(inputs.values()))
    uniform = torch.rand(len(inputs), len(images), device=images.device)
    return (uniform > _MODALITY_DROPOUT) | (uniform == uniform.amax(0))


_BOTH_PRESETS: dict[str, Any] = {"betas": (0.9, 0.999), "batch_size": 16, "augment": {"flip": True}}


class Mae(MultimodalModel[MaeConfig, Batch]):
    """A fully connected encoder and decoder for each modality, with no skips."""

    summary = "Two or more modalities through fully connected layers, at a small, fixed size."
    schema = MaeConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**_BOTH_PRESETS, "size": 32, "validations": 100, "patience": 10},
        "small": {**_BOTH_PRESETS, "size": 24, "hidden": 256, "steps": 2000, "lr": 5e-4, "patience": 4},
    }

    def __init__(self, config: MaeConfig, task: Task) -> None:
        super().__init__(config, task)
        task.check_whole(config.model)
        channels = {name: modality.encoded_channels for name, modality in task.modalities.items()}
        height, width = task.size
        if sum(channels.values()) * height * width * config.hidden > _MAX_WEIGHTS:
            raise UserError("mae's fully connected layers would be too large; lower `size` or `hidden`")

        shape = FusionConfig(size=task.size, hidden=config.hidden)
        self.encoders = ModulesByModality({name: ModalityEncoder(shape, count) for name, count in channels.items()})
        self.decoders = ModulesByModality({name: ModalityDecoder(shape, count) for name, count in channels.items()})
        self.served = nn.ModuleList()
        for source, target in self.route_modalities():
            body = route_network(self.encoders.by_modality[source], self.decoders.by_modality[target])
            self.served.append(Generator(shape, task.modalities[source], task.modalities[target], body))

    def forward(self, batch: Batch) -> Batch:
        return batch

    def _reconstruct_separately(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Reconstruct each modality (N, C, H, W) from itself alone, before its activation."""
        encoders, decoders = self.encoders.by_modality, self.decoders.by_modality
        return {name: decoders[name].outer(encoders[name].outer(x)) for name, x in inputs.items()}

    def fuse(self, inputs: Mapping[str, Tensor], present: Tensor) -> dict[str, Tensor]:
        """Reconstruct every modality (N, C, H, W) of `inputs` through the shared layer, before its activation.

        `present` (modalities, N) says which modalities of each scene reach that layer.
        """
        encoders, decoders = self.encoders.by_modality, self.decoders.by_modality
        contributions = torch.stack([encoders[name].inner(encoders[name].outer(x)) for name, x in inputs.items()])
        shared = (contributions * present[..., None]).sum(0)
        return {name: decoders[name].outer(decoders[name].inner(shared)) for name in inputs}

    def terms(self, batch: Batch) -> Terms:
        terms = []
        for scenes in (batch.paired, *batch.groups):
            if not scenes:
                continue
            noisy = {name: x * (torch.rand_like(x) > _MASKING_NOISE) for name, x in scenes.items()}
            if batch.stage == "pretraining":
                outputs = self._reconstruct_separately(noisy)
            else:
                outputs = self.fuse(noisy, _sample_present(noisy))
            for name, output in outputs.items():
                modality = self.task.modalities[name]
                target = scenes[name]
                reconstruction = modality.with_holes(modality.activate(output), target)
                terms.append({modality.kind: modality.encoded_channels * F.mse_loss(reconstruction, target)})
        return sum_terms(terms)

    def stage(self, step: int, group: Group) -> str:
        return "pretraining" if step < self.config.pretraining * self.steps else ""

    def phases(self) -> Sequence[Phase[Batch]]:
        return [Phase(("encoders", "decoders"), self.terms, partial=True)]
