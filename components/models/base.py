"""The base class of all models. A model defines its networks and its losses, and the loop in `training` runs them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from ..backbones.frozen import FrozenBackbone, SceneFeatures
from ..data.loader import BatchSpec
from ..data.selection import Selection
from ..errors import UserError
from ..modalities import Modality
from ..networks.layers import BatchNorm, RunningNorm
from ..networks.priors import Prior
from .config import RunConfig

Terms = dict[str, Tensor]
"""Scalar losses. Each is logged under its name, and weighted by the λ of that name, or by 1 if there is none."""

PairUse = Literal["needed", "optional", "none"]
"""Whether a model cannot train without pairs, uses them if there are any, or never uses them."""

Config = TypeVar("Config", bound=RunConfig)
Pass = TypeVar("Pass")
"""The result of a model's forward pass, from which each of its phases computes its losses."""


class Scenes(dict[str, Tensor]):
    """A batch of augmented and encoded images, (N, C, H, W) for each modality."""

    features: Mapping[str, SceneFeatures] = {}
    """Cached backbone features, for the modalities that `Model.backbones` lists."""


class Batch(NamedTuple):
    """The data of one training step. A part that `Model.needs` did not ask for is empty."""

    paired: Scenes
    """Row i of every modality shows the same scene."""
    unpaired: Scenes
    """Each modality is sampled on its own, so its rows are unrelated to the others'."""
    groups: Sequence[Scenes] = ()
    """Aligned scenes that have only some of the run's modalities."""
    stage: str = ""
    """The model's name for this kind of step."""


class Route(NamedTuple):
    """A translation from one modality to another, and the attribute name of the network that does it."""

    source: str
    target: str
    network: str


class Sampling(NamedTuple):
    """A modality that a model generates from noise, and the attribute name of the network that does it."""

    target: str
    network: str
    prior: Prior
    condition: str | None = None


@dataclass(frozen=True)
class Phase(Generic[Pass]):
    """One optimiser update within a step, such as the discriminators' or the generators'."""

    networks: tuple[str, ...]
    """The attribute names of the networks that it updates."""
    terms: Callable[[Pass], Terms]
    """Computes its losses from the result of the model's forward pass."""
    stages: tuple[str, ...] | None = None
    """The stages in which it runs. Unset, it runs in all."""
    partial: bool = False
    """Whether a step may leave some of its parameters without a gradient."""
    clip: float | None = None
    """If set, each update ends with its networks' weights clipped to ± this."""


@dataclass(frozen=True)
class Task:
    """The data that a model is built for. Its `check_` methods raise `UserError` with the reason and the fix."""

    modalities: Mapping[str, Modality]
    size: tuple[int, int]
    """The height and width that each scene is resized to."""
    crop: tuple[int, int]
    """The height and width of a training sample."""
    selection: Selection
    """Which training scenes are pairs, and which are unpaired images."""
    originals: tuple[int, int] | None = None
    """The size of a training file, or of a tile of one, before it was resized."""
    native: bool = False
    """Whether the training files were cut into tiles at their own resolution."""

    def check_pairs(self, model: str) -> None:
        """Require at least one pair."""
        if not self.selection.pairs:
            raise UserError(f"{model} learns from scenes with {' and '.join(self.modalities)}, and this run has none")

    def check_whole(self, model: str) -> None:
        """Require whole images, not crops."""
        if self.crop != self.size:
            raise UserError(f"{model} takes whole images of one size, so it can have no `crop`")

    def check_multiple(self, model: str, multiple: int) -> None:
        """Require a crop whose sides are multiples of `multiple`."""
        if any(side % multiple for side in self.crop):
            raise UserError(
                f"{model} needs a height and width that are multiples of {multiple}; change `size` or `crop`"
            )

    def check_unpaired(self) -> None:
        """Require images of every modality, paired or not."""
        for name, scenes in self.selection.unpaired.items():
            if not scenes:
                raise UserError(f"this run has no '{name}' images to learn from; check `pairs` and `unpaired`")

    def check_crop(self, what: str, smallest: int, multiple: int = 1) -> None:
        """Require a crop that a network can take. `what` is that network's key in the settings."""
        if all(side >= smallest and side % multiple == 0 for side in self.crop):
            return
        rule = f"at least {smallest}"
        if multiple > 1:
            rule += f" and a multiple of {multiple}"
        raise UserError(
            f"the {what} needs a height and width of {rule}, and the crop is {self.crop[0]}×{self.crop[1]}; "
            f"change `size` or `crop`, or lower `{what}.levels`"
        )


class Model(nn.Module, ABC, Generic[Config, Pass]):
    """A set of networks, and the phases that train them.

    Each step calls `forward` once, and then runs the phases in order on what it returned.
    A step must keep its shapes and never read a tensor's value on the host, so that it can be captured as a CUDA graph.
    A model that cannot use its task raises `UserError` in its constructor.
    """

    summary: ClassVar[str]
    """One line for `fewpair models`."""
    pair_use: ClassVar[PairUse]
    schema: ClassVar[type[RunConfig]]
    """The class of its settings."""
    presets: ClassVar[Mapping[str, Mapping[str, Any]]]
    """Default settings, by the preset's name."""

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__()
        self.config = config
        self.task = task
        self.lambdas: dict[str, float] = config.lambdas.model_dump()

    @abstractmethod
    def forward(self, batch: Batch) -> Pass:
        """Compute what the phases share, such as the generators' outputs."""

    @abstractmethod
    def phases(self) -> Sequence[Phase[Pass]]:
        """The updates of one step, in order."""

    @abstractmethod
    def routes(self) -> Sequence[Route]:
        """The translations that the model learns."""

    def requested_routes(self) -> list[Route]:
        """The routes that are validated and saved: those that the run's `from` and `to` ask for."""
        return [route for route in self.routes() if self.config.trains(route.source, route.target)]

    def samplers(self) -> Sequence[Sampling]:
        """The modalities that the model generates from noise."""
        return ()

    @abstractmethod
    def needs(self, step: int) -> BatchSpec:
        """Which batches to load for this step."""

    def backbones(self) -> Mapping[str, FrozenBackbone]:
        """The frozen backbones whose cached features come with each batch, by the modality that they take."""
        return {}

    def at_once(self, network: nn.Module, *batches: Tensor) -> Sequence[Tensor]:
        """Run a network on each batch. They share one forward pass, unless batch norm would mix their statistics."""
        has_batch_norm = any(isinstance(layer, BatchNorm | RunningNorm) for layer in network.modules())
        if len(batches) == 1 or has_batch_norm:
            return [network(batch) for batch in batches]
        joined: Tensor = network(torch.cat(batches))
        return joined.split([len(batch) for batch in batches])

    def batches_of(self, scenes: float) -> int:
        """How many batches it takes to see this many scenes."""
        return math.ceil(scenes / self.config.batch_size)

    def steps_in(self, epochs: float) -> int:
        """How many steps the first `epochs` epochs take.

        An epoch goes once through the pairs, or through one modality's unpaired images if there are more of those.
        """
        selection = self.task.selection
        scenes_per_epoch = max(len(scenes) for scenes in (selection.pairs, *selection.unpaired.values()))
        return self.batches_of(epochs * scenes_per_epoch)

    @property
    def steps(self) -> int:
        """The length of the run."""
        return self.config.steps or self.steps_in(self.config.epochs)

    def rate(self, network: str, step: int) -> float:
        """A network's learning rate: a linear warm-up, then constant, then a linear decay to zero."""
        config = self.config
        constant_share = 1 - config.decay
        decay_start = self.steps * constant_share if config.steps else self.steps_in(config.epochs * constant_share)
        decay = 1.0
        if step >= decay_start and network not in config.no_decay:
            decay = (self.steps - step) / (self.steps - decay_start)
        warm_up = min(1, (step + 1) / (config.warm_up + 1))
        return config.lr * config.lr_scale.get(network, 1.0) * decay * warm_up
