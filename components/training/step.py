"""One training step: augment, run the model's forward pass, and update each phase's networks in turn."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..backbones.frozen import Features
from ..data import augment
from ..data.augment import RawBatch
from ..data.loader import StepData
from ..hardware import autocast
from ..models.base import Batch, Model, Phase, Scenes, Terms
from .optimisers import build_optimiser


class _PhaseLoss(nn.Module):
    """A phase as one module that owns just its networks. DDP then sees one forward pass for each backward pass,
    however often the phase calls a network, and models never see DDP."""

    def __init__(self, model: Model[Any, Any], phase: Phase[Any]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(model.get_submodule(name) for name in phase.networks)
        self._terms, self._lambdas = phase.terms, model.lambdas

    def forward(self, shared: Any) -> tuple[Tensor, Terms]:
        terms = self._terms(shared)
        first, *rest = (self._lambdas.get(name, 1.0) * term for name, term in terms.items())
        return sum(rest, first), {name: term.detach() for name, term in terms.items()}


class Step:
    """Call it with a feed that is on the model's device. It never waits for that device."""

    def __init__(self, model: Model[Any, Any], device: torch.device, distributed: bool = False) -> None:
        self._model, self._device = model, device
        self._losses: list[nn.Module] = []
        self.optimisers: list[torch.optim.Optimizer] = []
        self._phases = model.phases()
        for phase in self._phases:
            loss = _PhaseLoss(model, phase)
            options: dict[str, Any] = {"broadcast_buffers": False, "find_unused_parameters": phase.partial}
            self._losses.append(DistributedDataParallel(loss, **options) if distributed else loss)
            groups = [
                {"network": name, "params": _trainable(network), "lr": torch.zeros((), device=device)}
                for name, network in zip(phase.networks, loss.networks, strict=True)
            ]
            self.optimisers.append(build_optimiser(model.config, groups, device))
            if phase.clip:
                self.optimisers[-1].register_step_post_hook(partial(_clip, _trainable(loss.networks), phase.clip))

    def groups(self) -> Iterator[dict[str, Any]]:
        return (group for optimiser in self.optimisers for group in optimiser.param_groups)

    def set_rates(self, step: int) -> None:
        for group in self.groups():
            group["lr"].fill_(self._model.rate(group["network"], step))

    def batch(self, step_data: StepData) -> Batch:
        groups = [self._scenes([draw]) for draw in step_data.groups]
        return Batch(self._scenes(step_data.paired), self._scenes(step_data.unpaired), groups, step_data.stage)

    def _scenes(self, draws: list[RawBatch]) -> Scenes:
        task, jitter, scenes = self._model.task, self._model.config.augment.jitter > 0, Scenes()
        for draw in draws:
            scenes |= augment.apply(draw, task.modalities, task.crop, jitter)
        scenes.features = {name: Features(maps, draw.warp) for draw in draws for name, maps in draw.features.items()}
        return scenes

    def __call__(self, step_data: StepData) -> Terms:
        precision = self._model.config.precision
        logged: Terms = {}
        batch = self.batch(step_data)
        with autocast(self._device, precision):
            shared = self._model(batch)
        for phase, loss, optimiser in zip(self._phases, self._losses, self.optimisers, strict=True):
            if phase.stages is not None and step_data.stage not in phase.stages:
                continue
            with autocast(self._device, precision):
                total, terms = loss(shared)
            optimiser.zero_grad()
            # Naming the inputs spares the weight gradients of every network that this phase only passes through.
            total.backward(inputs=[p for group in optimiser.param_groups for p in group["params"]])
            optimiser.step()
            logged |= terms
        return logged


def _trainable(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


@torch.no_grad()
def _clip(parameters: list[Any], limit: float, *_: Any) -> None:
    torch._foreach_clamp_min_(parameters, -limit)
    torch._foreach_clamp_max_(parameters, limit)
