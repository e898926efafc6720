"""One training step: augment, run the model's forward pass, and update each phase's networks in turn."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..data import augment
from ..data.loader import Feed
from ..hardware import autocast
from ..models.base import Batch, Model, Phase, Terms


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
        for phase in model.phases():
            loss = _PhaseLoss(model, phase)
            self._losses.append(DistributedDataParallel(loss, broadcast_buffers=False) if distributed else loss)
            # Rates are tensors, so that a captured step follows the schedule.
            groups = [
                {"network": name, "params": _trainable(network), "lr": torch.zeros((), device=device)}
                for name, network in zip(phase.networks, loss.networks, strict=True)
            ]
            betas, capturable = model.config.betas, device.type == "cuda"
            self.optimisers.append(torch.optim.Adam(groups, betas=betas, fused=True, capturable=capturable))

    def groups(self) -> Iterator[dict[str, Any]]:
        return (group for optimiser in self.optimisers for group in optimiser.param_groups)

    def set_rates(self, step: int) -> None:
        for group in self.groups():
            group["lr"].fill_(self._model.rate(group["network"], step))

    def batch(self, feed: Feed) -> Batch:
        task, jitter = self._model.task, self._model.config.augment.jitter > 0
        paired, unpaired = (
            {name: x for draw in draws for name, x in augment.apply(draw, task.modalities, task.crop, jitter).items()}
            for draws in feed
        )
        return Batch(paired, unpaired)

    def __call__(self, feed: Feed) -> Terms:
        precision = self._model.config.precision
        logged: Terms = {}
        batch = self.batch(feed)
        with autocast(self._device, precision):
            shared = self._model(batch)
        for loss, optimiser in zip(self._losses, self.optimisers, strict=True):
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
