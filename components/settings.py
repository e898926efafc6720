"""The base of every typed config, and errors that name the key at fault."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt, ValidationError, model_validator

from .errors import UserError, shortened, shown, unknown

T = TypeVar("T", bound=BaseModel)
_LONGEST_MESSAGE = 800


def _as_size(value: Any) -> Any:
    """Expand one number to (height, width), and refuse anything that is not two values."""
    if isinstance(value, int):
        return value, value
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"expected [height, width] or one number, not {shown(value)}")
    return value


Size = Annotated[tuple[PositiveInt, PositiveInt], BeforeValidator(_as_size)]
"""Height and width. One number stands for a square."""
SizeOrNative = Annotated[
    tuple[PositiveInt, PositiveInt] | Literal["native"],
    BeforeValidator(lambda value: value if value == "native" else _as_size(value)),
]


class Settings(BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = ConfigDict(
        serialize_by_alias=True,
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_default=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for key in values:
                if key not in cls.known_keys():
                    raise ValueError(unknown("key", key, cls.known_keys()))
        return values

    @classmethod
    def known_keys(cls) -> list[str]:
        """Return the keys as users write them."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy, with `changes` merged in."""
        return parse(type(self), merge(self.model_dump(), changes), "")


def parse(schema: type[T], values: Any, where: str) -> T:
    """Validate `values`, found at the dotted key `where`, and report the first fault in one line."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(shortened(part) for part in (where, *fault["loc"]) if part != "")
        message = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "missing":
            message = "this key is required"
        elif fault["type"] in ("model_type", "dict_type"):
            message = f"expected keys and values, not {shown(fault['input'])}"
        elif fault["type"] != "value_error" and not isinstance(fault["input"], Mapping):
            message += f", not {shown(fault['input'])}"
        message = shortened(message, _LONGEST_MESSAGE)
        raise UserError(f"{key}: {message}" if key else message) from None


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `changes`. Nested mappings are merged recursively, and other values are replaced."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged
