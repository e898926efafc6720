"""How many workers a run gets, and what each one asks of the cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ...components.errors import UserError
from ...components.hardware import cores
from ..settings.params import Compute
from ..sweep.search import Search

_CPUS_PER_GPU = 4
_CPU_TRIALS_PER_NODE = 8
"""More would share the cores a little better, but each trial takes a gigabyte or more."""


class Node(NamedTuple):
    """The resources of one machine."""

    cpus: int
    gpus: int


class Placement(NamedTuple):
    """The workers of one run, and the resources of each."""

    workers: int
    cpus: int
    """The CPUs of each worker."""
    gpu: bool

    @property
    def training_cpus(self) -> int:
        """The CPUs on which each worker computes its steps."""
        return 0 if self.gpu else self.cpus


class SweepPlacement(NamedTuple):
    """The placement of each trial, and how many trials run at once."""

    trial: Placement
    at_once: int


def this_machine(compute: Compute) -> list[Node]:
    """Describe this machine as a cluster of one node. It offers a CPU for each worker, even if they share cores."""
    gpus = torch.cuda.device_count()
    workers = 0 if compute.workers == "auto" else compute.workers
    return [Node(max(cores(), gpus, workers), gpus)]


def place(compute: Compute, batch_size: int, nodes: Sequence[Node]) -> Placement:
    """Choose a run's workers, and give each as many CPUs as fit.

    `workers: auto` takes as many GPUs as divide the batch, or else one worker with all the cores of the largest node.
    """
    gpus = sum(node.gpus for node in nodes)
    if compute.device == "cuda" and not gpus:
        raise UserError("compute.device is cuda, but there is no GPU; use auto or cpu")
    gpu = gpus > 0 and compute.device != "cpu"
    workers = compute.workers
    if workers == "auto":
        workers = max(count for count in range(1, gpus + 1) if batch_size % count == 0) if gpu else 1
    if batch_size % workers:
        raise UserError(f"a batch_size of {batch_size} cannot be split evenly over {workers} workers")
    most_cpus = _CPUS_PER_GPU if gpu else max(node.cpus for node in nodes)
    for cpus in range(most_cpus, 0, -1):
        if slots(Placement(workers, cpus, gpu), nodes) >= workers:
            return Placement(workers, cpus, gpu)
    have = f"{sum(node.cpus for node in nodes)} CPUs and {gpus} GPUs"
    raise UserError(
        f"compute.workers is {workers}, each needs a {'GPU and a ' if gpu else ''}CPU, and there are {have}"
    )


def slots(placement: Placement, nodes: Sequence[Node]) -> int:
    """Return how many such workers the nodes can hold at once."""
    return sum(min(node.cpus // placement.cpus, node.gpus if placement.gpu else node.cpus) for node in nodes)


def place_trials(compute: Compute, batch_sizes: Sequence[int], trials: int, nodes: Sequence[Node]) -> SweepPlacement:
    """Run as many trials at once as fit, which is faster than one at a time on more workers."""
    if compute.workers == "auto":
        compute = compute.model_copy(update={"workers": 1})
    placement = min(place(compute, batch_size, nodes) for batch_size in batch_sizes)
    most_trials = slots(placement._replace(cpus=1), nodes) // placement.workers
    if not placement.gpu:
        most_trials = min(most_trials, _CPU_TRIALS_PER_NODE * len(nodes))
    at_once = min(trials, most_trials)
    while slots(placement, nodes) < at_once * placement.workers:
        placement = placement._replace(cpus=placement.cpus - 1)
    return SweepPlacement(placement, at_once)


def place_sweep(search: Search, compute: Compute, nodes: Sequence[Node]) -> SweepPlacement:
    """Place the trials that a search has left. Raise `UserError` if the nodes cannot hold one."""
    batch_sizes = [group.config.batch_size for group in search.groups]
    trials_left = search.size - search.ended_count
    try:
        return place_trials(compute, batch_sizes, max(trials_left, 1), nodes)
    except UserError as error:
        raise UserError(f"the sweep does not fit: {error}") from None
