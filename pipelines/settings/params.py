"""`params.yaml`: read it as DVC does, and check all of it before any work starts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from ...components.data.config import DataConfig, Name
from ...components.data.scenes import match_key
from ...components.data.selection import read_names
from ...components.errors import UserError, shortened, shown, unknown
from ...components.hardware import DeviceChoice
from ...components.models.base import Model
from ...components.models.config import MAX_SEED, RunConfig
from ...components.models.table import MODELS, resolve
from ...components.settings import Settings, merge, parse
from .sweep import Axis, SweepConfig, largest
from .yaml_file import read_yaml

T = TypeVar("T")

FILE = "params.yaml"
_RESERVED = ("judge", "sweep", "evaluations")
_LONGEST_NAME = 100
"""In bytes. A file name may have 255, and a route's file name holds two names."""


class Compute(Settings):
    """The `compute` section: where runs train. Changing it never makes a stage run again."""

    workers: Literal["auto"] | PositiveInt = "auto"
    device: DeviceChoice = "auto"
    storage: str | None = None
    """A folder or an `s3://` prefix for checkpoints and finished runs."""
    tracking: str | None = None
    """An MLflow tracking URI."""
    cache_gb: float = Field(2, gt=0, le=10**6)
    """How much decoded data each worker keeps in memory."""
    checkpoint_seconds: PositiveFloat = 120

    @field_validator("workers", mode="before")
    @classmethod
    def _workers(cls, value: Any) -> Any:
        if value == "auto" or (type(value) is int and value > 0):
            return value
        raise ValueError(f'expected "auto" or a whole number from 1 up, not {shown(value)}')


class _Sections(Settings):
    """The top level of the file, with the runs not yet resolved against their presets."""

    data: DataConfig
    compute: Compute = Compute()
    runs: dict[Name, dict[str, Any]] = Field(min_length=1)
    sweep: SweepConfig | None = None

    @field_validator("compute", mode="before")
    @classmethod
    def _may_be_empty(cls, value: Any) -> Any:
        return value or {}

    @field_validator("runs", mode="before")
    @classmethod
    def _names_are_text(cls, runs: Any) -> Any:
        """Refuse a name that is not a string, for which DVC would silently make no stages."""
        if not isinstance(runs, Mapping):
            return runs
        for name in runs:
            if not isinstance(name, str):
                raise ValueError(
                    f"YAML reads the name {shortened(name)} as {type(name).__name__}, not as text, so DVC would skip "
                    'that run; put the name in quotes, as in "30":'
                )
        return runs


@dataclass(frozen=True)
class Sweep:
    """The `sweep` section, with the runs that it names resolved."""

    settings: SweepConfig
    runs: dict[str, RunConfig]
    """The runs that it starts from, overridden by its own `settings`."""
    written: dict[str, dict[str, Any]]
    """The same runs without their presets' defaults, as the user would write them."""

    def axes(self, run: str) -> dict[str, Axis]:
        """Return the swept λs that this run's model has."""
        terms = type(self.runs[run].lambdas).model_fields
        return {name: axis for name, axis in self.settings.lambdas.items() if name in terms}

    def with_largest_lambdas(self) -> dict[str, RunConfig]:
        """Return each run with every swept λ at its largest, and so with every term that any trial has."""
        return {
            run: config.changed({"lambdas": {name: largest(axis) for name, axis in self.axes(run).items()}})
            for run, config in self.runs.items()
        }

    def dump(self) -> dict[str, Any]:
        """Return all settings that decide the sweep's results, as JSON."""
        runs = {name: config.model_dump(mode="json") for name, config in self.runs.items()}
        return {"settings": self.settings.model_dump(mode="json"), "runs": runs}


@dataclass(frozen=True)
class Params:
    """The checked contents of `params.yaml`."""

    data: DataConfig
    compute: Compute
    runs: dict[str, RunConfig]
    sweep: Sweep | None

    @classmethod
    def load(cls, root: Path) -> Self:
        path = root / FILE
        if not path.is_file():
            raise UserError(f"there is no {FILE} in {root}; go to a workspace, or make one with `fewpair init DIR`")
        return cls.parse(read_yaml(path), root)

    @classmethod
    def parse(cls, values: Any, root: Path) -> Self:
        """Check the contents of a `params.yaml` whose relative paths start at `root`."""
        try:
            sections = parse(_Sections, values, "")
            _check_names(sections.runs, "runs")
            _check_names(sections.data.modalities, "data.modalities")
            runs = {name: _resolve_run(name, settings, sections.data, root) for name, settings in sections.runs.items()}
            sweep = _resolve_sweep(sections.sweep, sections, root) if sections.sweep else None
        except UserError as error:
            raise UserError(f"{FILE}: {error}") from None
        return cls(sections.data, sections.compute, runs, sweep)

    def run(self, name: str) -> RunConfig:
        if name not in self.runs:
            raise UserError(unknown("run", name, self.runs))
        return self.runs[name]


def _check_names(names: Iterable[str], where: str) -> None:
    """Refuse names of runs or modalities that cannot be used as file names."""
    names = list(names)
    for name in names:
        if len(name.encode()) > _LONGEST_NAME:
            raise UserError(f"{where}: the name {shown(name)} is longer than {_LONGEST_NAME} bytes; shorten it")
    if clash := _first_clash(names, match_key):
        raise UserError(
            f"{where}: '{clash[0]}' and '{clash[1]}' are one name on file systems that ignore case; rename one"
        )


def _check_routes(config: RunConfig, where: str) -> None:
    """Refuse modalities whose routes would share a name.

    Networks, scores and files are named `<source>_to_<target>`, and `noise_to_<target>` for a sampler.
    """
    sources = list(config.modalities)
    has_samplers = MODELS[config.model].samplers is not Model.samplers
    if has_samplers:
        sources.append("noise")
        if _first_clash(sources, match_key):
            raise UserError(f"{where}: {config.model} calls its random input 'noise'; rename the modality of that name")
    if clash := _first_clash(product(sources, config.modalities), lambda route: match_key("_to_".join(route))):
        routes = " and ".join(f"from '{source}' to '{target}'" for source, target in clash)
        raise UserError(f"{where}: the routes {routes} would have the same name; rename one of these modalities")


def _first_clash(items: Iterable[T], key: Callable[[T], str]) -> tuple[T, T] | None:
    """Return the first two items that have the same key, or None."""
    seen: dict[str, T] = {}
    for item in items:
        if key(item) in seen:
            return seen[key(item)], item
        seen[key(item)] = item
    return None


def _resolve_run(name: str, settings: Mapping[str, Any], data: DataConfig, root: Path) -> RunConfig:
    if name.lower() in _RESERVED:
        raise UserError(f"runs.{name}: results/{name} is taken; give the run another name")
    return _resolve(settings, f"runs.{name}", data, root)


def _resolve_sweep(settings: SweepConfig, sections: _Sections, root: Path) -> Sweep:
    """Resolve the sweep's runs, and check its λs and seeds against them."""
    for name in settings.run:
        if name not in sections.runs:
            raise UserError(f"sweep.run: {unknown('run', name, sections.runs)}")
    written = {name: _with_overrides(sections.runs[name], settings.settings) for name in settings.run}
    runs = {name: _resolve(values, "sweep.settings", sections.data, root) for name, values in written.items()}
    known = dict.fromkeys(term for config in runs.values() for term in type(config.lambdas).model_fields)
    for term in settings.lambdas:
        if term not in known:
            raise UserError(f"sweep.lambdas: {unknown('λ', term, known)}")
    seed = max(settings.seeds or [0])
    if seed > MAX_SEED:
        raise UserError(f"sweep.seeds: a seed may be {MAX_SEED:,} at most, not {shown(seed)}")
    sweep = Sweep(settings, runs, written)
    try:
        for config in sweep.with_largest_lambdas().values():
            config.changed({"pair_seed": max(settings.pair_seeds or [0])})  # This validates the largest values.
    except UserError as error:
        raise UserError(f"sweep: {error}") from None
    return sweep


def _with_overrides(run: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply a sweep's `settings` to a run's own."""
    run = dict(run)
    if "epochs" in overrides:  # `steps` wins over `epochs`, so the run's own must go.
        run.pop("steps", None)
    return merge(run, overrides)


def _resolve(settings: Mapping[str, Any], where: str, data: DataConfig, root: Path) -> RunConfig:
    """Return a run's full settings, with a file of pairs replaced by the names in it."""
    pairs = settings.get("pairs")
    if isinstance(pairs, str) and pairs != "all":
        try:
            count_or_names = int(pairs) if pairs.isdecimal() else read_names(root / Path(pairs).expanduser())
        except UserError as error:
            raise UserError(f"{where}.pairs: {error}") from None
        settings = {**settings, "pairs": count_or_names}
    config = resolve(settings, where)
    for modality in config.modalities:
        if modality not in data.modalities:
            raise UserError(f"{where}.modalities: {unknown('modality', modality, data.modalities)}")
    _check_routes(config, f"{where}.modalities")
    return config
