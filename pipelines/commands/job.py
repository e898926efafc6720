"""What `fewpair submit` runs on the cluster: the training and the sweep, into shared storage."""

import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...components.errors import UserError, listing
from ...components.stored import read_json
from ..ray.versions import compare, versions
from ..scheduling import worker_environment

SPEC = "job.json"


def _inspect_node(location: str, marker: str, expected: dict[str, str]) -> str | None:
    """What is wrong with the node that this runs on."""
    if problem := compare(expected, versions()):
        return problem
    from ..files.storage import Storage

    storage = Storage(location)
    try:
        storage.read(marker)
        storage.write(marker + ".reply", b"")
    except (OSError, UserError) as error:
        return (
            f"it cannot use the storage {location} ({error}). Set `compute.storage` to a folder or an s3:// prefix "
            "that every node can read and write, and give the nodes its credentials"
        )
    return None


def _inspect_nodes(spec: dict[str, Any]) -> list[dict[str, Any]]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    gone = ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError
    nodes = [node for node in ray.nodes() if node["Alive"]]
    inspect = ray.remote(num_cpus=0)(_inspect_node)
    answers = [
        inspect.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
            spec["storage"], spec["marker"], spec["versions"]
        )
        for node in nodes
    ]
    problems, resources = set(), []
    for node, answer in zip(nodes, answers, strict=True):
        with suppress(*gone):  # A node that has just died is still listed for a while.
            if problem := ray.get(answer):
                problems.add(f"{node['NodeManagerHostname']}: {problem}")
            resources.append(node["Resources"])
    if problems:
        raise UserError(f"the job cannot run on these nodes:{listing(sorted(problems))}")
    return resources


def run_job(spec: dict[str, Any]) -> None:
    if problem := compare(spec["versions"], versions()):
        raise UserError(f"the job cannot run on the head node: {problem}")
    import ray

    environment = {"env_vars": worker_environment()}
    ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR, runtime_env=environment)
    resources = _inspect_nodes(spec)

    from ...components.models.table import restore
    from ..files.storage import Storage
    from ..ray.capacity import check_memory_on_cluster
    from ..ray.placement import Node, Placement, place, place_trials, slots
    from ..runs.inputs import Inputs
    from ..runs.planning import RunContext
    from ..runs.work import TrainingRun
    from ..settings.params import Compute, Sweep
    from ..settings.sweep import SweepConfig
    from ..stages.sweep import fit_sweep, search_on_ray
    from ..stages.train import train_on_ray
    from ..sweep.search import Search
    from ..tracking.tracker import Tracker

    nodes = [Node(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in resources]
    inputs = Inputs(spec["data_hash"], weights=tuple(spec["weights"]))
    context = RunContext(inputs, Storage(spec["storage"]), Compute(**spec["compute"]))
    context.storage.remove(spec["marker"].rpartition("/")[0])  # This job's own probe.
    try:
        tracker = Tracker.open(spec["tracking"], Path("mlflow").resolve(), spec["tags"]) if spec["tracking"] else None
    except UserError as error:
        raise UserError(
            f"the head node cannot reach the tracking server; give an address that it can. {error}"
        ) from None
    planned = (context.plan(name, restore(settings)) for name, settings in spec["runs"].items())
    works = {work.fingerprint: work for work in planned}.values()  # Two names for the same work train it once.
    placed = [(work, place(context.compute, work.config.batch_size, nodes)) for work in works if not work.finished]
    if spec["sweep"]:
        runs = {name: restore(settings) for name, settings in spec["sweep"]["runs"].items()}
        sweep = Sweep(SweepConfig(**spec["sweep"]["settings"]), runs, {})
        for name, config in sweep.heaviest().items():
            trial, _ = place_trials(context.compute, [config.batch_size], 1, nodes)
            check_memory_on_cluster(context.plan(f"sweep of {name}", config.changed({"pairs": "all"})), trial)
        search = Search(sweep, context)
        fit = fit_sweep(search, context, nodes)

    at_once = min((slots(placement, nodes) // placement.workers for _, placement in placed), default=1)

    def train(work: TrainingRun, placement: Placement) -> None:
        with work.claim():
            if not work.finished:
                check_memory_on_cluster(work, placement)
                train_on_ray(work, placement, tracked[work.name])

    with ThreadPoolExecutor(at_once) as pool:
        tracked = {work.name: tracker.run(work.name, work.fingerprint) if tracker else None for work, _ in placed}
        outcomes = [(work, pool.submit(train, work, where)) for work, where in placed]
    problems = [f"{work.name}: {cause}" for work, outcome in outcomes if (cause := outcome.exception())]
    for work, _ in placed:
        if work.finished and (run := tracked[work.name]):
            run.catch_up(work)
    if spec["sweep"] and not search.done:
        search_on_ray(sweep, search, fit, tracker)
        problems += search.faults
    if problems:
        raise UserError(f"some work failed:{listing(problems)}")


def main() -> None:
    from ..console import redact

    try:
        run_job(read_json(Path(SPEC)))
    except (UserError, OSError) as error:
        sys.stdout.flush()
        print(f"Error: {redact(str(error))}", file=sys.stderr, flush=True)
        os._exit(1)
