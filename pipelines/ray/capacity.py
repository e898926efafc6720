"""Refuse a run that cannot fit in the memory of the machine that would train it."""

from pathlib import Path

import torch

from ...components.errors import UserError
from ...components.memory import machine_memory
from ...components.models.config import RunConfig
from ...components.training.footprint import footprint
from ..runs.training_run import TrainingRun
from .placement import Placement


def check_memory(config: RunConfig, shards: Path, placement: Placement, workers_here: int | None = None) -> None:
    """Raise `UserError` if the run is sure not to fit on this machine.

    `workers_here` is how many of the run's workers share this machine's memory; by default all do.
    The check allocates no weights, so call it before anything builds the model.
    """
    if placement.gpu:
        where = "the GPU"
        capacity = max(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(torch.cuda.device_count()))
        copies = 1
        if config.precision == "auto":  # Assume the smaller of the two precisions that the GPU might choose.
            config = config.changed({"precision": "bf16"})
    else:
        where = "this machine"
        capacity = machine_memory()
        copies = workers_here or placement.workers
    weights, activations = footprint(config, shards, config.batch_size // placement.workers)
    weights *= copies
    activations *= copies
    if weights + activations <= capacity:
        return
    fix = "make the networks narrower" if weights > activations else "lower `batch_size`, `size` or `crop`"
    raise UserError(
        f"a training step needs at least {_gb(weights + activations)} ({_gb(weights)} for weights and "
        f"{_gb(activations)} for activations), and {where} has {_gb(capacity)}; {fix}"
    )


def check_memory_on_cluster(run: TrainingRun, placement: Placement) -> None:
    """Run `check_memory` on a node that has the resources of one worker. Ray must be running."""
    import ray

    task = ray.remote(num_cpus=placement.cpus, num_gpus=int(placement.gpu), max_calls=1)(_memory_problem)
    if problem := ray.get(task.remote(run, placement)):
        raise UserError(f"{run.name}: on the cluster, {problem}")


def _memory_problem(run: TrainingRun, placement: Placement) -> str | None:
    try:
        check_memory(run.config, run.inputs.localise(run.storage), placement, workers_here=1)
    except UserError as error:
        return str(error)
    return None


def _gb(count: int) -> str:
    return f"{count / 2**30:,.1f} GB"
