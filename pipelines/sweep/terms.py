"""Find which loss terms a run has. That depends on its data as well as its model, so a few steps are run."""

import json
from collections.abc import Hashable

import torch

from ...components.models.table import MODELS
from ...components.training.loop import Training
from ...components.training.setup import build_model
from ..runs.training_run import TrainingRun

_BATCH_SIZE = 2
"""The smallest that batch norm always takes."""


def loss_terms(run: TrainingRun) -> set[str]:
    """Return the names of all loss terms that occur in the run. The answer is cached in storage."""
    key = f"sweeps/terms/{run.fingerprint}.json"
    if not run.storage.exists(key):
        run.storage.write(key, json.dumps(sorted(_take_each_kind_of_step(run))).encode())
    return set(json.loads(run.storage.read(key)))


def _take_each_kind_of_step(run: TrainingRun) -> set[str]:
    """Run one step of each kind on the CPU, and return the names of their loss terms.

    Steps that take the same batches in the same stage of training have the same terms, so one of each is enough.
    """
    shards = run.inputs.localise(run.storage)
    batch_size = min(run.config.batch_size, _BATCH_SIZE)
    config = run.config.changed({"batch_size": batch_size, "precision": "float32", "select": "last"})
    model = build_model(MODELS[config.model], config, shards)
    training = Training(model, shards, torch.device("cpu"))
    first_step_of_kind: dict[Hashable, int] = {}
    for step in range(model.steps):
        first_step_of_kind.setdefault(model.needs(step), step)
    terms: set[str] = set()
    for step in first_step_of_kind.values():
        for step_data in training.load_steps(step, step + 1):
            terms.update(training.step(step_data))
    return terms
