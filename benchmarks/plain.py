"""The baseline of the speed figures: the same networks and losses, as PyTorch runs them when nothing is tuned."""

from typing import Any

import torch
from torch import nn

from fewpair.components.models.base import Batch, Scenes
from fewpair.components.networks.layers import BatchNorm, InstanceNorm
from fewpair.components.training.loop import Training


def make_plain(training: Training) -> Training:
    """Eager float32 with channels first, PyTorch's own norms, Adam unfused, and a pass for each batch."""
    model: Any = training.model
    step: Any = training.step
    model.config = model.config.changed({"precision": "float32"})
    model.at_once = lambda network, *batches: [network(batch) for batch in batches]
    model.to(memory_format=torch.contiguous_format)
    layer: Any
    for layer in model.modules():
        if isinstance(layer, InstanceNorm):
            layer.forward = nn.functional.instance_norm  # type: ignore[method-assign, assignment]
        elif isinstance(layer, BatchNorm):
            layer.forward = super(BatchNorm, layer).forward  # type: ignore[method-assign, assignment]
    for group in step.groups():
        group["fused"] = False
    augmented = step.batch
    step.batch = lambda step_data: _channels_first(augmented(step_data))
    training.take_step = step
    return training


def _channels_first(batch: Batch) -> Batch:
    scenes: Scenes
    for scenes in (batch.paired, batch.unpaired, *batch.groups):
        scenes |= {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in scenes.items()}
    return batch
