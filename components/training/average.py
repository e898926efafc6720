"""The translator that is validated and saved: an exponential moving average of the generators' weights."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ..backbones.pretrained import non_frozen_tensors
from ..inference.description import Description, SavedRoute, SavedSampler
from ..inference.translator import Translator
from ..models.base import Model


class MovingAverage:
    """Keeps a copy of each route's and sampler's network. With a decay of 0, the copy is the live weights."""

    def __init__(self, model: Model[Any, Any]) -> None:
        self._decay = model.config.ema
        description, live_networks = _describe(model)
        self._translator = Translator(description, copy.deepcopy(live_networks))
        self._live = _trained_tensors(nn.ModuleDict(live_networks))
        self._mean = _trained_tensors(self._translator.networks)

    def update(self, step: int) -> None:
        """Move the average towards the live weights. The decay starts low, so that the random start is forgotten."""
        if self._decay:
            warmup_decay = (1 + step) / (10 + step)
            torch._foreach_lerp_(self._mean, self._live, 1 - min(self._decay, warmup_decay))

    @property
    def translator(self) -> Translator:
        """The averaged model. Later updates change it in place."""
        if not self._decay:
            torch._foreach_copy_(self._mean, self._live)
        return self._translator


def _trained_tensors(networks: nn.Module) -> list[Tensor]:
    return [tensor.detach() for tensor in non_frozen_tensors(networks).values()]


def _describe(model: Model[Any, Any]) -> tuple[Description, dict[str, nn.Module]]:
    """Return the description that a model is saved with, and its live networks under their saved names."""
    routes, samplers, networks = [], [], {}
    for source, target, attribute in model.requested_routes():
        network: Any = model.get_submodule(attribute)
        route = SavedRoute(sources=[source], target=target, network=network.config)
        routes.append(route)
        networks[route.name] = network
    for target, attribute, prior, condition in model.samplers():
        network = model.get_submodule(attribute)
        sampler = SavedSampler(target=target, condition=condition, prior=prior, network=network.config)
        samplers.append(sampler)
        networks[sampler.name] = network

    task = model.task
    modalities: dict[str, Any] = dict(task.modalities)
    description = Description(
        model=model.config.model,
        size=task.size,
        originals=task.originals,
        native=task.native,
        modalities=modalities,
        routes=routes,
        samplers=samplers,
    )
    return description, networks
