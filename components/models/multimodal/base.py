"""What models of two or more modalities share: their λs, their routes, and batches that mix all sorts of scene."""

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


class KindLambdas(Lambdas):
    """A route's loss counts under the kind of its output."""

    image: NonNegativeFloat = 1
    labels: NonNegativeFloat = 1
    depth: NonNegativeFloat = 1


class SeveralModalities(RunConfig):
    lambdas: KindLambdas = KindLambdas()

    @field_validator("modalities")
    @classmethod
    def _several(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) < 2:
            raise ValueError("this model takes two or more modalities")
        return names


class ByName(nn.ModuleList):
    """Modules by the users' own names, which `nn.ModuleDict` would refuse if they were `values` or `train`."""

    def __init__(self, modules: Mapping[str, nn.Module]) -> None:
        super().__init__(modules.values())
        self.named: dict[str, Any] = dict(modules)


def _in_turn(sizes: Mapping[Group, int], position: float) -> Group:
    """The group at a position from 0 to 1, where each has a stretch as long as its size."""
    ends = list(accumulate(sizes.values()))
    return list(sizes)[bisect(ends, position % 1 * ends[-1])]


Config = TypeVar("Config", bound=SeveralModalities)


class Mixed(Model[Config, Pass]):
    """Each step takes a batch of scenes that have the same two or more modalities, and may add one of lone images."""

    pair_use = "needed"
    served: nn.ModuleList
    """A `Generator` for each route, which shares its parts with the others. It is set after those parts."""

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        groups = {config.modalities: task.selection.pairs, **task.selection.groups}
        sizes = {group: len(scenes) for group, scenes in groups.items() if scenes and self.learns_from(group)}
        self._together = {group: size for group, size in sizes.items() if len(group) > 1}
        self._alone: dict[Group, int] = {group: size for group, size in sizes.items() if len(group) == 1}
        for name in config.modalities:
            if not any(name in group for group in self._together):
                raise UserError(f"{config.model} needs scenes that pair '{name}' with another modality, and has none")

    def learns_from(self, group: Group) -> bool:
        return True

    def ends(self) -> Sequence[tuple[str, str]]:
        """The source and target of each route that it serves."""
        return list(permutations(self.config.modalities, 2))

    def routes(self) -> Sequence[Route]:
        return [Route(*ends, f"served.{number}") for number, ends in enumerate(self.ends())]

    def needs(self, step: int) -> BatchSpec:
        """Steps of irrational lengths spread each group evenly over the run."""
        groups = [_in_turn(self._together, step * 0.6180339887)]
        if step * 0.4142135624 % 1 < sum(self._alone.values()) / sum(self._together.values()):
            groups.append(_in_turn(self._alone, step * 0.7320508076))
        whole = groups[0] == self.config.modalities
        return BatchSpec(whole, unpaired=False, stage=self.stage(step, groups[0]), groups=tuple(groups[whole:]))

    def stage(self, step: int, group: Group) -> str:
        return ""

    def steps_in(self, epochs: float) -> int:
        return self.batches_of(epochs * sum(self._together.values()))
