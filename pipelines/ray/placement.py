"""How many workers a run gets, and what each one asks of the cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...components.errors import UserError
from ...components.hardware import cores
from ..settings.params import Compute

_CPUS_PER_GPU = 4
_CPU_TRIALS_PER_NODE = 8
"""More would share the cores a little better, but each trial takes a gigabyte or more."""


class Node(NamedTuple):
    cpus: int
    gpus: int


class Placement(NamedTuple):
    workers: int
    cpus: int
    """For each worker."""
    gpu: bool

    @property
    def training_cpus(self) -> int:
        """The CPUs on which each worker computes its steps."""
        return 0 if self.gpu else self.cpus


def this_machine(compute: Compute) -> list[Node]:
    """Workers may outnumber the cores here, and then share them."""
    gpus = torch.cuda.device_count()
    return [Node(max(cores(), gpus, 0 if compute.workers == "auto" else compute.workers), gpus)]


def place(compute: Compute, batch_size: int, nodes: Sequence[Node]) -> Placement:
    """`auto` takes as many GPUs as divide the batch, or else one worker with all the cores of the largest node."""
    gpus = sum(node.gpus for node in nodes)
    if compute.device == "cuda" and not gpus:
        raise UserError("compute.device is cuda, but there is no GPU; use auto or cpu")
    gpu = gpus > 0 and compute.device != "cpu"
    workers = compute.workers
    if workers == "auto":
        workers = max(n for n in range(1, gpus + 1) if batch_size % n == 0) if gpu else 1
    if batch_size % workers:
        raise UserError(f"a batch_size of {batch_size} cannot be split evenly over {workers} workers")
    for cpus in range(_CPUS_PER_GPU if gpu else max(node.cpus for node in nodes), 0, -1):
        if slots(Placement(workers, cpus, gpu), nodes) >= workers:
            return Placement(workers, cpus, gpu)
    have = f"{sum(node.cpus for node in nodes)} CPUs and {gpus} GPUs"
    raise UserError(
        f"compute.workers is {workers}, each needs a {'GPU and a ' if gpu else ''}CPU, and there are {have}"
    )


def slots(placement: Placement, nodes: Sequence[Node]) -> int:
    """How many such workers the nodes can hold at once."""
    return sum(min(node.cpus // placement.cpus, node.gpus if placement.gpu else node.cpus) for node in nodes)


def place_trials(
    compute: Compute, batch_sizes: Sequence[int], trials: int, nodes: Sequence[Node]
) -> tuple[Placement, int]:
    """Each trial's placement, and how many run at once. Trials side by side beat one at a time on more workers."""
    compute = compute.model_copy(update={"workers": 1 if compute.workers == "auto" else compute.workers})
    placement = min(place(compute, batch_size, nodes) for batch_size in batch_sizes)
    narrowest = placement._replace(cpus=1)
    most = slots(narrowest, nodes) // placement.workers
    at_once = min(trials, most if placement.gpu else min(most, _CPU_TRIALS_PER_NODE * len(nodes)))
    while slots(placement, nodes) < at_once * placement.workers:
        placement = placement._replace(cpus=placement.cpus - 1)
    return placement, at_once
