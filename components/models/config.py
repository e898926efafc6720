"""The settings that every run has. Each model's config adds its own."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ..data.augment import AugmentConfig
from ..data.config import MAX_SIDE
from ..data.selection import Pairs, Unpaired
from ..errors import shown, unknown
from ..hardware import Precision
from ..modalities import Encoding
from ..settings import Settings, Size

MAX_SEED = 10**14
"""The loop multiplies a seed by 65,537, and PyTorch's generators take 64 bits."""
_LARGEST = {
    "seed": MAX_SEED,
    "pair_seed": 2**64,
    "zoom": 1000,
    **dict.fromkeys(["size", "crop"], MAX_SIDE),
    **dict.fromkeys(["blocks", "enhancer_blocks"], 1000),
    **dict.fromkeys(["width", "hidden", "latent", "condition"], 2**16),
    **dict.fromkeys(["batch_size", "validations", "pool", "conditional_pool"], 10**6),
}
"""Upper bounds by key, at any depth of any model's settings. They refuse only what no machine could train."""
_LARGEST_OTHER = 10**12


def _check_bounds(value: Any, path: tuple[str, ...] = ()) -> None:
    """Refuse a number that is too large, anywhere in nested settings. `path` holds the keys that lead to `value`."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            _check_bounds(inner, (*path, key))
    elif isinstance(value, list | tuple):
        for inner in value:
            _check_bounds(inner, path)
    elif isinstance(value, int | float) and path[0] != "lambdas":  # Too large a λ diverges, which training reports.
        largest = _LARGEST.get(path[-1], _LARGEST_OTHER)
        if value > largest:
            raise ValueError(f"`{'.'.join(path)}` may be {largest:,} at most, not {shown(value)}")


class Lambdas(Settings):
    """The weight of each loss term, by the term's name."""


class RunConfig(Settings):
    """One entry under `runs` in `params.yaml`, with its preset's defaults filled in."""

    modality_count: ClassVar[int] = 2
    """The fewest modalities that the model takes."""

    model: str
    preset: str
    modalities: tuple[str, ...]

    source: str | None = Field(None, alias="from")
    """Train only the routes from this modality. Unset, those from any."""
    target: str | None = Field(None, alias="to")
    """Train only the routes to this modality. Unset, those to any."""
    pairs: Pairs = "all"
    """All, a number, or the scenes' names."""
    pair_seed: NonNegativeInt = 0
    """Decides which scenes a number of `pairs` picks."""
    unpaired: Unpaired = "disjoint"
    """Which images are also used as unpaired ones."""
    size: Size | None = None
    """The size that the model works at. Unset, it is the stored size."""
    crop: Size | None = None
    """The size of the training crops. Unset, it is `size`."""
    encoding: Encoding | None = None
    """How networks see labels. Unset, the model chooses."""
    augment: AugmentConfig = AugmentConfig()

    steps: PositiveInt | None = None
    """Unset, it follows from `epochs`."""
    epochs: PositiveInt = 200
    batch_size: PositiveInt = 1
    """Over all workers together."""
    seed: NonNegativeInt = 0
    lambdas: Lambdas = Lambdas()
    optimiser: Literal["adam", "sgd", "muon"] = "adam"
    lr: PositiveFloat = 2e-4
    lr_scale: dict[str, PositiveFloat] = Field(default_factory=dict)
    """A factor on `lr` for the networks named."""
    betas: tuple[float, float] = (0.5, 0.999)
    """The first is also the momentum of SGD and Muon."""
    weight_decay: NonNegativeFloat = 0
    warm_up: NonNegativeInt = 0
    """The first steps, over which the rates rise from zero."""
    decay: float = Field(0.5, ge=0, le=1)
    """The last share of training, over which the rates fall linearly to zero."""
    no_decay: tuple[str, ...] = ()
    """Networks whose rate stays constant."""
    ema: float = Field(0, ge=0, lt=1)
    """The decay of the generators' exponential moving average (EMA). 0 turns it off."""
    precision: Precision = "auto"

    validations: PositiveInt = 10
    val_scenes: PositiveInt | None = None
    """The most scenes that each route is validated on. Unset, a longer run takes more."""
    patience: PositiveInt | None = None
    """Stop after this many validations in a row in which no route has a new best score."""
    select: str | Literal["last"] | None = None
    """The validation metric that picks a route's weights, such as `photo_to_labels/miou`. Unset, its kind decides."""

    @field_validator("pairs", mode="before")
    @classmethod
    def _pairs(cls, value: Any) -> Any:
        if isinstance(value, list | tuple) or value == "all" or (type(value) is int and value >= 0):
            return value
        raise ValueError(f'expected "all", a whole number from 0 up, or a file of scene names, not {shown(value)}')

    @field_validator("unpaired", mode="before")
    @classmethod
    def _unpaired(cls, value: Any) -> Any:
        choices = ("disjoint", "both", "none")
        if not isinstance(value, list | tuple) and value not in choices:
            raise ValueError(unknown("choice", value, choices) + " (or give a list of modalities)")
        return value

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.modalities)) < len(self.modalities):
            raise ValueError("`modalities` names one twice")
        named = [("from", self.source), ("to", self.target)]
        if isinstance(self.unpaired, tuple):
            named += [("unpaired", name) for name in self.unpaired]
        for key, name in named:
            if name is not None and name not in self.modalities:
                raise ValueError(f"`{key}` has an {unknown('modality', name, self.modalities)}")
        if self.source is not None and self.source == self.target and len(self.modalities) > 1:
            raise ValueError(f"`from` and `to` both name '{self.source}', and a route needs two different modalities")
        if not all(0 <= beta < 1 for beta in self.betas):
            raise ValueError("`betas` must be at least 0 and below 1")
        _check_bounds(self.model_dump())
        return self

    def trains(self, source: str, target: str) -> bool:
        """Whether the run asks for the route from `source` to `target`."""
        return self.source in (None, source) and self.target in (None, target)

    def label_encoding(self) -> Encoding:
        """How the networks see labels in this run."""
        return self.encoding or "onehot"

    def pretrained(self) -> list[str]:
        """The names of the pretrained weights that the model needs."""
        return []
