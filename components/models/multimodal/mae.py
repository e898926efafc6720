"""The multimodal auto-encoder of Cadena, Dick and Reid (2016), which fuses whichever modalities it is given."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ...errors import UserError
from ...networks.fusion import FusionConfig, Inlet, Outlet, path
from ...networks.generators import Generator
from ..base import Batch, Phase, Task, Terms
from ..losses import sum_terms
from .base import ByName, Group, Mixed, SeveralModalities

_NOISE = 0.1
"""The share of input values that are zeroed."""
_MAX_WEIGHTS = 2**28


class MaeConfig(SeveralModalities):
    hidden: PositiveInt = 1024
    pretraining: float = Field(0.2, ge=0, lt=1)
    """The first share of training, in which each modality is a denoising auto-encoder of its own."""


_TRAINING: dict[str, Any] = {"betas": (0.9, 0.999), "batch_size": 16, "augment": {"flip": True}}


class Mae(Mixed[MaeConfig, Batch]):
    summary = "Two or more modalities through fully connected layers, at a small, fixed size."
    schema = MaeConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**_TRAINING, "size": 32, "validations": 100, "patience": 10},
        "small": {**_TRAINING, "size": 24, "hidden": 256, "steps": 2000, "lr": 5e-4, "patience": 4},
    }

    def __init__(self, config: MaeConfig, task: Task) -> None:
        super().__init__(config, task)
        kinds, shape = task.modalities, FusionConfig(size=task.size, hidden=config.hidden)
        task.check_whole(config.model)
        if (
            sum(kind.encoded_channels for kind in kinds.values()) * task.size[0] * task.size[1] * config.hidden
            > _MAX_WEIGHTS
        ):
            raise UserError("mae's fully connected layers would be too large; lower `size` or `hidden`")
        self.encoders = ByName({name: Inlet(shape, kind.encoded_channels) for name, kind in kinds.items()})
        self.decoders = ByName({name: Outlet(shape, kind.encoded_channels) for name, kind in kinds.items()})
        self.served = nn.ModuleList()
        for source, target in self.ends():
            body = path(self.encoders.named[source], self.decoders.named[target])
            self.served.append(Generator(shape, kinds[source], kinds[target], body))

    def forward(self, batch: Batch) -> Batch:
        return batch

    def fuse(self, inputs: Mapping[str, Tensor], present: Tensor) -> dict[str, Tensor]:
        """Every modality of `inputs`, before its activation, from those that are `present` (modalities × scenes)."""
        inlets, outlets = self.encoders.named, self.decoders.named
        codes = torch.stack([inlets[name].inner(inlets[name].outer(x)) for name, x in inputs.items()])
        shared = (codes * present[..., None]).sum(0)
        return {name: outlets[name].outer(outlets[name].inner(shared)) for name in inputs}

    def terms(self, batch: Batch) -> Terms:
        errors = []
        for scenes in filter(None, (batch.paired, *batch.groups)):
            noisy = {name: x * (torch.rand_like(x) > _NOISE) for name, x in scenes.items()}
            if batch.stage == "pretraining":
                outputs = {
                    name: self.decoders.named[name].outer(self.encoders.named[name].outer(x))
                    for name, x in noisy.items()
                }
            else:
                first = next(iter(scenes.values()))
                luck = torch.rand(len(scenes), len(first), device=first.device)
                outputs = self.fuse(noisy, (luck > 2 / 3) | (luck == luck.amax(0)))
            for name, output in outputs.items():
                kind, truth = self.task.modalities[name], scenes[name]
                errors.append(
                    {
                        kind.kind: kind.encoded_channels
                        * F.mse_loss(kind.with_holes(kind.activate(output), truth), truth)
                    }
                )
        return sum_terms(errors)

    def stage(self, step: int, group: Group) -> str:
        return "pretraining" if step < self.config.pretraining * self.steps else ""

    def phases(self) -> Sequence[Phase[Batch]]:
        return [Phase(("encoders", "decoders"), self.terms, partial=True)]
