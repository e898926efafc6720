"""A model is its networks and its phases. The loop in `training` does the rest."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ..backbones.frozen import Features, FrozenBackbone
from ..data.loader import BatchSpec
from ..data.selection import Selection
from ..errors import UserError
from ..modalities import Modality
from ..networks.layers import BatchNorm, RunningNorm
from ..networks.priors import Prior
from .config import RunConfig

Terms = dict[str, Tensor]
"""Named losses. Each is logged under its name, and weighted by the λ of that name, or by 1 if there is none."""

PairUse = Literal["needed", "optional", "none"]

Config = TypeVar("Config", bound=RunConfig)
Pass = TypeVar("Pass")


class Scenes(dict[str, Tensor]):
    """Encoded tensors by modality, and the features of those that the model has a lens on."""

    features: Mapping[str, Features] = {}


class Batch(NamedTuple):
    """A part that the step did not ask for is empty."""

    paired: Scenes
    unpaired: Scenes
    groups: Sequence[Scenes] = ()
    stage: str = ""


class Route(NamedTuple):
    """A translation that a model serves, and the name of the network that does it."""

    source: str
    target: str
    network: str


class Sampling(NamedTuple):
    """A modality that a model draws from noise, and the name of the network that does it."""

    target: str
    network: str
    prior: Prior
    condition: str | None = None


@dataclass(frozen=True)
class Phase(Generic[Pass]):
    """One update: the networks that it changes, by name, and its loss terms."""

    networks: tuple[str, ...]
    terms: Callable[[Pass], Terms]
    stages: tuple[str, ...] | None = None
    """The stages in which it runs. Unset, it runs in all."""
    partial: bool = False
    """Whether a step may leave some of its parameters unused."""
    clip: float | None = None
    """If set, each update ends with its networks' weights clipped to ± this."""


@dataclass(frozen=True)
class Task:
    """What a model is built for."""

    modalities: Mapping[str, Modality]
    size: tuple[int, int]
    crop: tuple[int, int]
    selection: Selection
    originals: tuple[int, int] | None = None
    native: bool = False

    def check_pairs(self, model: str) -> None:
        if not self.selection.pairs:
            raise UserError(f"{model} learns from scenes with {' and '.join(self.modalities)}, and this run has none")

    def check_whole(self, model: str) -> None:
        if self.crop != self.size:
            raise UserError(f"{model} takes whole images of one size, so it can have no `crop`")

    def check_multiple(self, model: str, multiple: int) -> None:
        if any(side % multiple for side in self.crop):
            raise UserError(
                f"{model} needs a height and width that are multiples of {multiple}; change `size` or `crop`"
            )

    def check_unpaired(self) -> None:
        for name, scenes in self.selection.unpaired.items():
            if not scenes:
                raise UserError(f"this run has no '{name}' images to learn from; check `pairs` and `unpaired`")

    def check_crop(self, what: str, smallest: int, multiple: int = 1) -> None:
        if any(side < smallest or side % multiple for side in self.crop):
            rule = f"at least {smallest}" + (f" and a multiple of {multiple}" if multiple > 1 else "")
            raise UserError(
                f"the {what} needs a height and width of {rule}, and the crop is {self.crop[0]}×{self.crop[1]}; "
                f"change `size` or `crop`, or lower `{what}.levels`"
            )


class Model(nn.Module, ABC, Generic[Config, Pass]):
    """A model that cannot use its task says why in its constructor, by raising `UserError`.

    Each step calls `forward` once, and then runs the phases in order on what it returned. A step keeps its shapes and
    never reads a tensor's value on the host, so that it can be captured as a CUDA graph.
    """

    summary: ClassVar[str]
    pair_use: ClassVar[PairUse]
    schema: ClassVar[type[RunConfig]]
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__()
        self.config, self.task = config, task
        self.lambdas: dict[str, float] = config.lambdas.model_dump()

    @abstractmethod
    def forward(self, batch: Batch) -> Pass:
        """Compute what the phases share."""

    @abstractmethod
    def phases(self) -> Sequence[Phase[Pass]]: ...

    @abstractmethod
    def routes(self) -> Sequence[Route]: ...

    def samplers(self) -> Sequence[Sampling]:
        return ()

    @abstractmethod
    def needs(self, step: int) -> BatchSpec:
        """Which batches this step takes."""

    def at_once(self, network: nn.Module, *batches: Tensor) -> Sequence[Tensor]:
        """The network's output for each batch. They go through in one pass, unless batch norm would mix them."""
        if len(batches) == 1 or any(isinstance(layer, BatchNorm | RunningNorm) for layer in network.modules()):
            return [network(batch) for batch in batches]
        outputs: Sequence[Tensor] = network(torch.cat(batches)).split([len(batch) for batch in batches])
        return outputs

    def steps_in(self, epochs: float) -> int:
        """How many steps the first `epochs` epochs take. An epoch goes once through the longest stream."""
        selection = self.task.selection
        return self.batches_of(epochs * max(len(selection.pairs), *map(len, selection.unpaired.values())))

    def backbones(self) -> Mapping[str, FrozenBackbone]:
        """The lenses whose features come with each batch, by the modality that they look at."""
        return {}

    def batches_of(self, scenes: float) -> int:
        return math.ceil(scenes / self.config.batch_size)

    @property
    def steps(self) -> int:
        return self.config.steps or self.steps_in(self.config.epochs)

    def rate(self, network: str, step: int) -> float:
        """The learning rate: rising over the warm-up, flat, and then falling linearly to zero."""
        config, steps = self.config, self.steps
        flat = steps * (1 - config.decay) if config.steps else self.steps_in(config.epochs * (1 - config.decay))
        remaining = 1.0 if step < flat or network in config.no_decay else (steps - step) / (steps - flat)
        return config.lr * config.lr_scale.get(network, 1.0) * remaining * min(1, (step + 1) / (config.warm_up + 1))
