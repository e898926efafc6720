"""Refuse a run that cannot fit in the memory of the machine that would train it."""

from pathlib import Path

import torch

from ...components.errors import UserError
from ...components.memory import machine_memory
from ...components.models.config import RunConfig
from ...components.training.footprint import footprint
from ..runs.work import TrainingRun
from .placement import Placement


def check_memory(config: RunConfig, shards: Path, placement: Placement, workers_here: int | None = None) -> None:
    """Raise `UserError` if the run is sure not to fit on this machine. Unset, `workers_here` is all its workers.

    It allocates no weights, so call it before anything builds the model.
    """
    if placement.gpu:
        copies, where = 1, "the GPU"
        capacity = max(torch.cuda.get_device_properties(gpu).total_memory for gpu in range(torch.cuda.device_count()))
        if config.precision == "auto":  # The smaller of the two that the GPU might choose.
            config = config.changed({"precision": "bf16"})
    else:
        copies, where, capacity = workers_here or placement.workers, "this machine", machine_memory()
    weights, activations = (copies * part for part in footprint(config, shards, config.batch_size // placement.workers))
    if weights + activations <= capacity:
        return
    fix = "make the networks narrower" if weights > activations else "lower `batch_size`, `size` or `crop`"
    raise UserError(
        f"a training step needs at least {_gb(weights + activations)} ({_gb(weights)} for weights and "
        f"{_gb(activations)} for activations), and {where} has {_gb(capacity)}; {fix}"
    )


def check_memory_on_cluster(work: TrainingRun, placement: Placement) -> None:
    """The same check, on a node that has what one worker asks for. Ray must be running."""
    import ray

    task = ray.remote(num_cpus=placement.cpus, num_gpus=int(placement.gpu), max_calls=1)(_check_node)
    if problem := ray.get(task.remote(work, placement)):
        raise UserError(f"{work.name}: on the cluster, {problem}")


def _check_node(work: TrainingRun, placement: Placement) -> str | None:
    try:
        check_memory(work.config, work.inputs.localise(work.storage), placement, workers_here=1)
    except UserError as error:
        return str(error)
    return None


def _gb(count: int) -> str:
    return f"{count / 2**30:,.1f} GB"
