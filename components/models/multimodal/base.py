"""What models of two or more modalities share: their λs, their routes, and the choice of each step's batches."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from itertools import accumulate, permutations
from typing import Any, TypeVar

from pydantic import NonNegativeFloat, field_validator
from torch import nn

from ...data.loader import BatchSpec
from ...errors import UserError
from ..base import Model, Pass, Route, Task
from ..config import Lambdas, RunConfig

Group = tuple[str, ...]
"""The names of the modalities that some scenes have. The training scenes are divided into groups by these."""

# For an irrational stride, (step · stride) mod 1 is a low-discrepancy sequence: it covers [0, 1) evenly over any range
# of steps. Each of a step's three choices has its own stride, so that the choices are uncorrelated.
_PAIRED_GROUP_STRIDE = 0.6180339887  # The golden ratio − 1.
_ADD_UNPAIRED_STRIDE = 0.4142135624  # √2 − 1.
_UNPAIRED_GROUP_STRIDE = 0.7320508076  # √3 − 1.


class KindLambdas(Lambdas):
    """A weight for each kind of modality. A route's loss is weighted and logged under the kind of its target."""

    image: NonNegativeFloat = 1
    labels: NonNegativeFloat = 1
    depth: NonNegativeFloat = 1


class SeveralModalities(RunConfig):
    """The settings of a model that takes two or more modalities."""

    lambdas: KindLambdas = KindLambdas()

    @field_validator("modalities")
    @classmethod
    def _check_several(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) < 2:
            raise ValueError("this model takes two or more modalities")
        return names


class ModulesByModality(nn.ModuleList):
    """A list of modules that `named` also looks up by modality.

    `nn.ModuleDict` would refuse a modality that the user has named `values` or `train`.
    """

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__(modules.values())
        self.by_modality: dict[str, Any] = dict(modules)


def _low_discrepancy(step: int, stride: float) -> float:
    """Return a number in [0, 1) that stands in for a uniform random one, but depends on the step alone."""
    return (step * stride) % 1


def _pick_group(sizes: Mapping[Group, int], uniform: float) -> Group:
    """Pick a group in proportion to its number of scenes, given a number in [0, 1)."""
    cumulative_sizes = list(accumulate(sizes.values()))
    index = bisect(cumulative_sizes, uniform * cumulative_sizes[-1])
    return list(sizes)[index]


Config = TypeVar("Config", bound=SeveralModalities)


class MultimodalModel(Model[Config, Pass]):
    """A model that trains on scenes with any subset of its modalities.

    Each step takes a batch from one paired group, whose scenes have the same two or more modalities. It may add a
    batch from one unpaired group, whose scenes have a single modality.
    """

    pair_use = "needed"
    served: nn.ModuleList
    """The `Generator` that is saved for each route. They share the encoders and decoders, and are set after those."""

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        groups = {config.modalities: task.selection.pairs, **task.selection.groups}
        sizes = {group: len(scenes) for group, scenes in groups.items() if scenes and self.learns_from(group)}
        self._paired_sizes = {group: size for group, size in sizes.items() if len(group) > 1}
        self._unpaired_sizes: dict[Group, int] = {group: size for group, size in sizes.items() if len(group) == 1}
        for name in config.modalities:
            if not any(name in group for group in self._paired_sizes):
                raise UserError(f"{config.model} needs scenes that pair '{name}' with another modality, and has none")

    def learns_from(self, group: Group) -> bool:
        """Return whether the model trains on the scenes of this group."""
        return True

    def route_modalities(self) -> Sequence[tuple[str, str]]:
        """Return the source and target of each route, in the order of `served`."""
        return list(permutations(self.config.modalities, 2))

    def routes(self) -> Sequence[Route]:
        return [
            Route(source, target, f"served.{index}") for index, (source, target) in enumerate(self.route_modalities())
        ]

    def needs(self, step: int) -> BatchSpec:
        """Pick this step's groups, each in proportion to its size and evenly over the run."""
        paired_group = _pick_group(self._paired_sizes, _low_discrepancy(step, _PAIRED_GROUP_STRIDE))
        # Scenes that have all modalities come as the batch's `paired` part, and all others in its `groups`.
        complete = paired_group == self.config.modalities
        groups = [] if complete else [paired_group]

        unpaired_ratio = sum(self._unpaired_sizes.values()) / sum(self._paired_sizes.values())
        if _low_discrepancy(step, _ADD_UNPAIRED_STRIDE) < unpaired_ratio:
            groups.append(_pick_group(self._unpaired_sizes, _low_discrepancy(step, _UNPAIRED_GROUP_STRIDE)))
        return BatchSpec(paired=complete, unpaired=False, stage=self.stage(step, paired_group), groups=tuple(groups))

    def stage(self, step: int, group: Group) -> str:
        """Return the stage of a step, given its paired group."""
        return ""

    def steps_in(self, epochs: float) -> int:
        """Return the steps in `epochs` epochs. An epoch goes once through the scenes of the paired groups."""
        return self.batches_of(epochs * sum(self._paired_sizes.values()))
