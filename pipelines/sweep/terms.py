"""Which loss terms a run really has. That depends on its data as well as its model, so it is found by running it."""

import json

import torch

from ...components.models.table import MODELS
from ...components.training.loop import Training
from ...components.training.setup import build_model
from ..runs.work import TrainingRun

_BATCH_SIZE = 2
"""The smallest that batch norm always takes."""


def loss_terms(work: TrainingRun) -> set[str]:
    """The names of the terms of the whole run. The answer is kept in storage."""
    key = f"sweeps/terms/{work.fingerprint}.json"
    if not work.storage.exists(key):
        work.storage.write(key, json.dumps(sorted(_take_each_kind_of_step(work))).encode())
    return set(json.loads(work.storage.read(key)))


def _take_each_kind_of_step(work: TrainingRun) -> set[str]:
    """Steps that take the same batches in the same stage have the same terms, so one of each is enough."""
    shards = work.inputs.localise(work.storage)
    batch_size = min(work.config.batch_size, _BATCH_SIZE)
    config = work.config.changed({"batch_size": batch_size, "precision": "float32", "select": "last"})
    model = build_model(MODELS[config.model], config, shards)
    training = Training(model, shards, torch.device("cpu"))
    first_steps = {model.needs(step): step for step in reversed(range(model.steps))}
    load_steps = (
        step_data for step in sorted(first_steps.values()) for step_data in training.load_steps(step, step + 1)
    )
    return {name for step_data in load_steps for name in training.step(step_data)}
