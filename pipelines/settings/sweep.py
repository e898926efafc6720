"""The `sweep` section of `params.yaml`."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Tag,
    model_validator,
)

from ...components.settings import Settings

MAX_TRIALS = 10_000


def _as_list(value: Any) -> Any:
    """Turn a single value into a list of one, and drop repeats."""
    values = list(value) if isinstance(value, list | tuple) else [value]
    return [item for index, item in enumerate(values) if item not in values[:index]]


def _check_pair_count(value: Any) -> Any:
    if value == "all" or (type(value) is int and value >= 0):
        return value
    raise ValueError(f'expected "all" or a whole number from 0 up, not {value!r}')


class Range(Settings):
    """A range of a λ, from which Optuna picks."""

    low: NonNegativeFloat
    high: NonNegativeFloat
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high or (self.log and self.low == 0):
            raise ValueError("`low` must be below `high`, and above 0 if `log` is on")
        return self


Listed = BeforeValidator(_as_list)
Grid = Annotated[tuple[NonNegativeFloat, ...], Listed, Field(min_length=1)]
Axis = Annotated[
    Annotated[Grid, Tag("values")] | Annotated[Range, Tag("range")],
    Discriminator(lambda value: "range" if isinstance(value, Mapping | Range) else "values"),
]
"""The values to try for one λ."""
Seeds = Annotated[tuple[NonNegativeInt, ...], Listed, Field(min_length=1)]


def largest(axis: Axis) -> float:
    return axis.high if isinstance(axis, Range) else max(axis)


class SweepConfig(Settings):
    """The `sweep` section as it is written."""

    run: Annotated[tuple[str, ...], Listed, Field(min_length=1)]
    """The runs to start from. Several are compared side by side."""
    pairs: Annotated[tuple[Annotated[Literal["all"] | int, BeforeValidator(_check_pair_count)], ...], Listed] = ()
    lambdas: dict[str, Axis] = Field(default_factory=dict)
    seeds: Seeds | None = None
    """Each sets the weights' seed and, unless `pair_seeds` is given, which pairs are picked."""
    pair_seeds: Seeds | None = None
    trials: PositiveInt = 10
    """How many settings Optuna tries for each run and pair count, if any λ is a range."""
    early_stopping: bool = True
    settings: dict[str, Any] = Field(default_factory=dict)
    """Overrides for each run's own settings, such as fewer `steps`."""

    @model_validator(mode="after")
    def _fixed_settings(self) -> Self:
        if "model" in self.settings or "modalities" in self.settings:
            raise ValueError("`settings` cannot change `model` or `modalities`; add a run for that")
        return self
