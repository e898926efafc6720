"""Check that a run can start, before Ray does."""

from typing import NamedTuple

from ...components.backbones.weights import fetch
from ...components.errors import UserError
from ...components.models.table import MODELS
from ...components.training.setup import build_model
from ...components.training.validation import Validation
from .training_run import TrainingRun


class Preflight(NamedTuple):
    """What the check found out about a run."""

    summary: str
    """One line for the console."""
    pairs: int
    """The number of training pairs."""
    metric: str | None
    """The validation metric that selects the best weights. None keeps the final weights."""
    weights: list[str]
    """The pretrained weights that training and validation need."""


def preflight(run: TrainingRun) -> Preflight:
    """Build the run's model and fetch its pretrained weights. Raise `UserError` if the run cannot start."""
    config = run.config
    shards = run.inputs.localise(run.storage)
    try:
        model = build_model(MODELS[config.model], config, shards)
        validation = Validation(model, shards)
        weights = [*config.pretrained(), *validation.weights]
        for name in weights:
            fetch(name)
    except UserError as error:
        raise UserError(f"{run.name}: {error}") from None
    selection = model.task.selection
    keeping = f"keeping the best by {validation.metric}" if validation.metric else "keeping the final weights"
    summary = (
        f"{run.name}: {config.model} ({config.preset}) for {model.steps} steps on {selection.pair_count} pairs "
        f"and {selection.unpaired_count} unpaired scenes, with {validation.pairs} validation pairs, {keeping}"
    )
    return Preflight(summary, selection.pair_count, validation.metric, weights)
