"""From a run's settings to a piece of work, checked before Ray starts."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from ..components.data.shards import Manifest
from ..components.errors import UserError
from ..components.models.config import RunConfig
from ..components.models.table import MODELS
from ..components.networks.weights import VGG16, fetch
from ..components.stored import digest
from ..components.training.setup import build_model
from ..components.training.validation import Validation
from .fingerprint import of_training
from .inputs import Inputs
from .params import Compute
from .storage import Storage
from .work import Work
from .workspace import Workspace


@dataclass(frozen=True)
class Site:
    """Where work finds its inputs and leaves its results."""

    inputs: Inputs
    storage: Storage
    compute: Compute

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        inputs = Inputs(Manifest.load(workspace.shards).data_hash, workspace.shards)
        return cls(inputs, workspace.storage, workspace.params.compute)

    def plan(self, name: str, config: RunConfig) -> Work:
        fingerprint = digest([of_training(config), self.inputs.data_hash])
        return Work(name, fingerprint, config, self.inputs, self.storage, self.compute)


class Checked(NamedTuple):
    summary: str
    pairs: int
    metric: str | None
    """What picks the best weights on `val`."""
    weights: list[str]


def check(work: Work) -> Checked:
    """Refuse a run that cannot start, and fetch the pretrained weights that it needs."""
    shards, config = work.inputs.localise(work.storage), work.config
    try:
        model = build_model(MODELS[config.model], config, shards)
        validation = Validation(model, shards)
        weights = [*config.pretrained(), *([VGG16] if (validation.metric or "").endswith("/lpips") else [])]
        for name in weights:
            fetch(name)
    except UserError as error:
        raise UserError(f"{work.name}: {error}") from None
    selection = model.task.selection
    keeping = f"keeping the best by {validation.metric}" if validation.metric else "keeping the final weights"
    summary = (
        f"{work.name}: {config.model} ({config.preset}) for {model.steps} steps on {selection.pair_count} pairs "
        f"and {selection.extra} unpaired scenes, with {validation.pairs} validation pairs, {keeping}"
    )
    return Checked(summary, selection.pair_count, validation.metric, weights)
