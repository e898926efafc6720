"""From a run's settings to a piece of work, checked before Ray starts."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from ...components.backbones.weights import fetch
from ...components.data.shards import Manifest
from ...components.errors import UserError
from ...components.models.config import RunConfig
from ...components.models.table import MODELS
from ...components.training.setup import build_model
from ...components.training.validation import Validation
from ..files.storage import Storage
from ..settings.params import Compute
from ..settings.workspace import Workspace
from .identity import ShardIndex
from .inputs import Inputs
from .work import TrainingRun


@dataclass(frozen=True)
class RunContext:
    """Where work finds its inputs and leaves its results."""

    inputs: Inputs
    storage: Storage
    compute: Compute

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        inputs = Inputs(Manifest.load(workspace.pinned_shards).data_hash, workspace.pinned_shards)
        return cls(inputs, workspace.storage, workspace.params.compute)

    @cached_property
    def _index(self) -> ShardIndex:
        return self.inputs.index(self.storage)

    def plan(self, name: str, config: RunConfig) -> TrainingRun:
        try:
            identity = self._index.identify(config)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
        return TrainingRun(name, identity, config, self._index.manifest, self.inputs, self.storage, self.compute)


class Checked(NamedTuple):
    summary: str
    pairs: int
    metric: str | None
    """What picks the best weights on `val`."""
    weights: list[str]


def check(work: TrainingRun) -> Checked:
    """Refuse a run that cannot start, and fetch the pretrained weights that it needs."""
    shards, config = work.inputs.localise(work.storage), work.config
    try:
        model = build_model(MODELS[config.model], config, shards)
        validation = Validation(model, shards)
        weights = [*config.pretrained(), *validation.weights]
        for name in weights:
            fetch(name)
    except UserError as error:
        raise UserError(f"{work.name}: {error}") from None
    selection = model.task.selection
    keeping = f"keeping the best by {validation.metric}" if validation.metric else "keeping the final weights"
    summary = (
        f"{work.name}: {config.model} ({config.preset}) for {model.steps} steps on {selection.pair_count} pairs "
        f"and {selection.unpaired_count} unpaired scenes, with {validation.pairs} validation pairs, {keeping}"
    )
    return Checked(summary, selection.pair_count, validation.metric, weights)
