"""One training step: augment, run the model's forward pass, and update each phase's networks in turn."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..backbones.frozen import SceneFeatures
from ..data import augment
from ..data.augment import RawBatch
from ..data.loader import StepData
from ..hardware import autocast
from ..models.base import Batch, Model, Phase, Scenes, Terms
from .optimisers import build_optimiser


class _PhaseLoss(nn.Module):
    """Wraps a phase as one module that owns only the networks that the phase updates.

    DDP then sees one forward pass for each backward pass, however often the phase calls a network, and models need
    not know about DDP.
    """

    def __init__(self, model: Model[Any, Any], phase: Phase[Any]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(model.get_submodule(name) for name in phase.networks)
        self._terms, self._lambdas = phase.terms, model.lambdas

    def forward(self, shared: Any) -> tuple[Tensor, Terms]:
        """Return the λ-weighted sum of the phase's loss terms, and the detached terms for logging."""
        terms = self._terms(shared)
        weighted = [self._lambdas.get(name, 1.0) * term for name, term in terms.items()]
        total = sum(weighted[1:], start=weighted[0])
        return total, {name: term.detach() for name, term in terms.items()}


class Step:
    """A model's training step, with an optimiser for each phase. It never waits for the device."""

    def __init__(self, model: Model[Any, Any], device: torch.device, distributed: bool = False) -> None:
        self._model, self._device = model, device
        self._losses: list[nn.Module] = []
        self.optimisers: list[torch.optim.Optimizer] = []
        self._phases = model.phases()
        for phase in self._phases:
            loss = _PhaseLoss(model, phase)
            options: dict[str, Any] = {"broadcast_buffers": False, "find_unused_parameters": phase.partial}
            self._losses.append(DistributedDataParallel(loss, **options) if distributed else loss)
            # The learning rate is a tensor on the device, so that it can change between replays of a CUDA graph.
            groups = [
                {"network": name, "params": _trainable(network), "lr": torch.zeros((), device=device)}
                for name, network in zip(phase.networks, loss.networks, strict=True)
            ]
            optimiser = build_optimiser(model.config, groups, device)
            if phase.clip:
                optimiser.register_step_post_hook(partial(_clip_weights, _trainable(loss.networks), phase.clip))
            self.optimisers.append(optimiser)

    def groups(self) -> Iterator[dict[str, Any]]:
        """Yield the parameter groups of all optimisers. There is one for each network of each phase."""
        for optimiser in self.optimisers:
            yield from optimiser.param_groups

    def set_rates(self, step: int) -> None:
        """Set each network's learning rate for this step."""
        for group in self.groups():
            group["lr"].fill_(self._model.rate(group["network"], step))

    def batch(self, step_data: StepData) -> Batch:
        """Augment and encode a step's raw batches, giving the input of the model's `forward`."""
        groups = [self._augment([raw_batch]) for raw_batch in step_data.groups]
        paired = self._augment(step_data.paired)
        unpaired = self._augment(step_data.unpaired)
        return Batch(paired, unpaired, groups, step_data.stage)

    def _augment(self, raw_batches: list[RawBatch]) -> Scenes:
        """Merge raw batches of different modalities. Backbone features are passed on with the warp that they need."""
        task = self._model.task
        use_jitter = self._model.config.augment.jitter > 0
        scenes = Scenes()
        features = {}
        for raw_batch in raw_batches:
            scenes |= augment.apply(raw_batch, task.modalities, task.crop, use_jitter)
            for name, feature_maps in raw_batch.features.items():
                features[name] = SceneFeatures(feature_maps, raw_batch.warp)
        scenes.features = features
        return scenes

    def __call__(self, step_data: StepData) -> Terms:
        """Train on data that is already on the model's device, and return the loss terms of all phases."""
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
            # With `inputs`, autograd skips the weight gradients of networks that this phase uses but does not update.
            total.backward(inputs=parameters_of(optimiser))
            optimiser.step()
            logged |= terms
        return logged


def parameters_of(optimiser: torch.optim.Optimizer) -> list[Tensor]:
    """Return an optimiser's parameters, in the order in which its `state_dict` numbers them."""
    return [parameter for group in optimiser.param_groups for parameter in group["params"]]


def _trainable(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


@torch.no_grad()
def _clip_weights(parameters: list[Any], limit: float, *_hook_arguments: Any) -> None:
    """Clamp weights to ±`limit` after an update, as a Wasserstein critic needs."""
    torch._foreach_clamp_min_(parameters, -limit)
    torch._foreach_clamp_max_(parameters, limit)
