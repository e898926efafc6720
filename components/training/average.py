"""The translator that is validated and saved: a running average of the generators' weights."""

import copy
from typing import Any

import torch
from torch import nn

from ..backbones.pretrained import non_frozen_tensors
from ..inference.description import Description, SavedRoute, SavedSampler
from ..inference.translator import Translator
from ..models.base import Model


class MovingAverage:
    def __init__(self, model: Model[Any, Any]) -> None:
        self._decay = model.config.ema
        routes, samplers, live = [], [], {}
        for source, target, name in model.routes():
            network: Any = model.get_submodule(name)
            routes.append(SavedRoute(source=source, target=target, network=network.config))
            live[routes[-1].name] = network
        for target, name, prior, condition in model.samplers():
            network = model.get_submodule(name)
            samplers.append(SavedSampler(target=target, condition=condition, prior=prior, network=network.config))
            live[samplers[-1].name] = network
        modalities: dict[str, Any] = dict(model.task.modalities)
        description = Description(
            model=model.config.model,
            size=model.task.size,
            originals=model.task.originals,
            native=model.task.native,
            modalities=modalities,
            routes=routes,
            samplers=samplers,
        )
        self._translator = Translator(description, copy.deepcopy(live))
        self._live = [tensor.detach() for tensor in non_frozen_tensors(nn.ModuleDict(live)).values()]
        self._mean = [tensor.detach() for tensor in non_frozen_tensors(self._translator.networks).values()]

    def update(self, step: int) -> None:
        """Early on the average is short, so that it does not remember the random start."""
        if self._decay:
            torch._foreach_lerp_(self._mean, self._live, 1 - min(self._decay, (1 + step) / (10 + step)))

    @property
    def translator(self) -> Translator:
        if not self._decay:
            torch._foreach_copy_(self._mean, self._live)
        return self._translator
