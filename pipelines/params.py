"""`params.yaml`: read it as DVC does, and check all of it before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from ruamel.yaml import YAML, YAMLError

from ..components.data.config import DataConfig, Name
from ..components.data.selection import read_names
from ..components.errors import UserError, unknown
from ..components.hardware import DeviceChoice
from ..components.models.config import RunConfig
from ..components.models.table import resolve
from ..components.settings import Settings, parse

FILE = "params.yaml"
_RESERVED = ("judge", "sweep", "evaluations")


class Compute(Settings):
    """Where work runs. None of this is a reason to run a stage again."""

    workers: Literal["auto"] | PositiveInt = "auto"
    device: DeviceChoice = "auto"
    storage: str | None = None
    """A folder or an `s3://` prefix for checkpoints and finished work."""
    tracking: str | None = None
    """An MLflow tracking URI."""
    cache_gb: PositiveFloat = 2
    """How much decoded data each worker keeps in memory."""
    checkpoint_seconds: PositiveFloat = 120

    @field_validator("workers", mode="before")
    @classmethod
    def _workers(cls, value: Any) -> Any:
        if value == "auto" or (type(value) is int and value > 0):
            return value
        raise ValueError(f'expected "auto" or a whole number from 1 up, not {value!r}')


class _Sections(Settings):
    data: DataConfig
    compute: Compute = Compute()
    runs: dict[Name, dict[str, Any]] = Field(min_length=1)

    @field_validator("compute", mode="before")
    @classmethod
    def _may_be_empty(cls, value: Any) -> Any:
        return value or {}


@dataclass(frozen=True)
class Params:
    data: DataConfig
    compute: Compute
    runs: dict[str, RunConfig]

    @classmethod
    def load(cls, root: Path) -> Self:
        path = root / FILE
        if not path.is_file():
            raise UserError(f"there is no {FILE} in {root}; go to a workspace, or make one with `fewpair init DIR`")
        try:
            sections = parse(_Sections, YAML(typ="safe", pure=True).load(path), "")
            runs = {name: _run(name, settings, sections.data, root) for name, settings in sections.runs.items()}
        except YAMLError as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
            raise UserError(f"{FILE}{f', line {mark.line + 1}' if mark else ''}: {problem}") from None
        except UserError as error:
            raise UserError(f"{FILE}: {error}") from None
        return cls(sections.data, sections.compute, runs)

    def run(self, name: str) -> RunConfig:
        if name not in self.runs:
            raise UserError(unknown("run", name, self.runs))
        return self.runs[name]


def _run(name: str, settings: Mapping[str, Any], data: DataConfig, root: Path) -> RunConfig:
    if name.lower() in _RESERVED:
        raise UserError(f"runs.{name}: results/{name} is taken; give the run another name")
    return resolve_run(settings, f"runs.{name}", data, root)


def resolve_run(settings: Mapping[str, Any], where: str, data: DataConfig, root: Path) -> RunConfig:
    """A run's full settings, with a file of pairs replaced by the names in it."""
    if isinstance(pairs := settings.get("pairs"), str) and pairs != "all":
        try:
            settings = {
                **settings,
                "pairs": int(pairs) if pairs.isdecimal() else read_names(root / Path(pairs).expanduser()),
            }
        except UserError as error:
            raise UserError(f"{where}.pairs: {error}") from None
    config = resolve(settings, where)
    for modality in config.modalities:
        if modality not in data.modalities:
            raise UserError(f"{where}.modalities: {unknown('modality', modality, data.modalities)}")
    return config
