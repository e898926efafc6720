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
from ..components.settings import Settings, merge, parse
from .sweep.config import Axis, SweepConfig, largest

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
    sweep: SweepConfig | None = None

    @field_validator("compute", mode="before")
    @classmethod
    def _may_be_empty(cls, value: Any) -> Any:
        return value or {}


@dataclass(frozen=True)
class Sweep:
    settings: SweepConfig
    runs: dict[str, RunConfig]
    """The runs that it starts from, with its own `settings` laid over them."""
    written: dict[str, dict[str, Any]]
    """The same, as the user would write them."""

    def axes(self, run: str) -> dict[str, Axis]:
        """The swept λs that this run's model has."""
        terms = type(self.runs[run].lambdas).model_fields
        return {name: axis for name, axis in self.settings.lambdas.items() if name in terms}

    def heaviest(self) -> dict[str, RunConfig]:
        """Each run with every swept λ at its largest, and so with every term that any trial has."""
        return {
            run: config.changed({"lambdas": {name: largest(axis) for name, axis in self.axes(run).items()}})
            for run, config in self.runs.items()
        }

    def dump(self) -> dict[str, Any]:
        """All that decides its results, as JSON."""
        runs = {name: config.model_dump(mode="json") for name, config in self.runs.items()}
        return {"settings": self.settings.model_dump(mode="json"), "runs": runs}


@dataclass(frozen=True)
class Params:
    data: DataConfig
    compute: Compute
    runs: dict[str, RunConfig]
    sweep: Sweep | None

    @classmethod
    def load(cls, root: Path) -> Self:
        path = root / FILE
        if not path.is_file():
            raise UserError(f"there is no {FILE} in {root}; go to a workspace, or make one with `fewpair init DIR`")
        try:
            sections = parse(_Sections, YAML(typ="safe", pure=True).load(path), "")
            runs = {name: _run(name, settings, sections.data, root) for name, settings in sections.runs.items()}
            sweep = _sweep(sections.sweep, sections, root) if sections.sweep else None
        except YAMLError as error:
            mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
            if "\N{NO-BREAK SPACE}".encode() in path.read_bytes():
                problem = f"{problem}. The file has no-break spaces, as text from a web page does; retype them"
            raise UserError(f"{FILE}{f', line {mark.line + 1}' if mark else ''}: {problem}") from None
        except UserError as error:
            raise UserError(f"{FILE}: {error}") from None
        return cls(sections.data, sections.compute, runs, sweep)

    def run(self, name: str) -> RunConfig:
        if name not in self.runs:
            raise UserError(unknown("run", name, self.runs))
        return self.runs[name]


def _run(name: str, settings: Mapping[str, Any], data: DataConfig, root: Path) -> RunConfig:
    if name.lower() in _RESERVED:
        raise UserError(f"runs.{name}: results/{name} is taken; give the run another name")
    return _resolve(settings, f"runs.{name}", data, root)


def _sweep(settings: SweepConfig, sections: _Sections, root: Path) -> Sweep:
    for name in settings.run:
        if name not in sections.runs:
            raise UserError(f"sweep.run: {unknown('run', name, sections.runs)}")
    written = {name: merge(sections.runs[name], settings.settings) for name in settings.run}
    runs = {name: _resolve(own, "sweep.settings", sections.data, root) for name, own in written.items()}
    known = dict.fromkeys(term for config in runs.values() for term in type(config.lambdas).model_fields)
    for term in settings.lambdas:
        if term not in known:
            raise UserError(f"sweep.lambdas: {unknown('λ', term, known)}")
    return Sweep(settings, runs, written)


def _resolve(settings: Mapping[str, Any], where: str, data: DataConfig, root: Path) -> RunConfig:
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
