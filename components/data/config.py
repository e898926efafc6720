"""The `data` section of `params.yaml`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ..errors import unknown
from ..modalities import AnyModalityConfig
from ..settings import Settings, SizeOrNative

DEMO = "demo"
MAX_SIDE = 8192


def _check_name(name: str) -> str:
    if not name or not all(letter.isalnum() or letter in "_-" for letter in name) or name.startswith("-"):
        raise ValueError(f"the name '{name}' may hold only letters, digits, '_' and '-'")
    return name


Name = Annotated[str, AfterValidator(_check_name)]
"""A name that is safe in a path, a command and an MLflow key."""


class Source(Settings):
    """One folder of data."""

    path: str
    name: Name | None = None
    """The prefix of its scenes' names, if there are several sources. The default is the folder's name."""
    unpaired: bool = False
    """Never match this source's files by name."""
    only: tuple[Name, ...] = ()
    """The modalities to take from it. The default is all of them."""
    classes: Literal[13, 40] = 13
    """The number of label classes, for NYU Depth V2 only."""

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @property
    def prefix(self) -> str:
        return self.name or Path(self.path).name


class DataConfig(Settings):
    """Where the data is, what its modalities are, and how `prepare` stores and splits it."""

    path: str | None = None
    sources: tuple[Source, ...] = ()
    size: SizeOrNative = (128, 128)
    tile: int = Field(256, ge=16, le=MAX_SIDE)
    """The side of the stored tiles, if `size` is native."""
    modalities: dict[Name, AnyModalityConfig] = Field(min_length=1)
    hold_out: float = Field(0.1, ge=0, lt=0.5)
    """The share of training scenes that goes to `val`, and to `test`, if the data has no such split."""
    group_by: str | None = None
    """A regular expression. Scenes whose names give the same match, or first group, stay in one split."""
    skip_bad_files: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.path is None) == (not self.sources):
            raise ValueError("give either `path` or `sources`")
        if len({source.prefix for source in self.sources}) < len(self.sources):
            raise ValueError("two sources have the same folder name; give each a `name`")
        for source in self.sources:
            for name in source.only:
                if name not in self.modalities:
                    raise ValueError(f"a source's `only` has an {unknown('modality', name, self.modalities)}")
        try:
            re.compile(self.group_by or "")
        except re.error as error:
            raise ValueError(f"`group_by` is not a valid regular expression: {error}") from None
        if max(self.stored_size) > MAX_SIDE:
            raise ValueError(f"`size` may be {MAX_SIDE} on a side at most")
        return self

    @property
    def folders(self) -> tuple[Source, ...]:
        """The sources, whether they were given as `sources` or as one `path`."""
        return self.sources or (Source(path=str(self.path)),)

    @property
    def stored_size(self) -> tuple[int, int]:
        """The height and width of each sample in the shards."""
        return (self.tile, self.tile) if self.size == "native" else self.size
