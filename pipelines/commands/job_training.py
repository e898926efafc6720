"""The body of a cluster job: train its runs and its sweep into shared storage."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ...components.errors import UserError, listing
from ...components.models.table import restore
from ..files.storage import Storage
from ..ray.capacity import check_memory_on_cluster
from ..ray.placement import Node, Placement, SweepPlacement, place, place_sweep, place_trials, slots
from ..ray.training import train_on_ray
from ..ray.tuning import search_on_ray
from ..runs.context import RunContext
from ..runs.inputs import Inputs
from ..runs.training_run import TrainingRun
from ..settings.params import Compute, Sweep
from ..settings.sweep import SweepConfig
from ..sweep.search import Search
from ..tracking.tracked_run import TrackedRun
from ..tracking.tracker import Tracker


def train_job(spec: Mapping[str, Any], resources: Sequence[Mapping[str, float]]) -> None:
    """Train the runs, and then the sweep. `resources` has Ray's description of each node.

    Everything is placed first, so that a sweep that cannot fit is refused before the runs have trained.
    """
    nodes = [Node(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in resources]
    inputs = Inputs(spec["data_hash"], weights=tuple(spec["weights"]))
    context = RunContext(inputs, Storage(spec["storage"]), Compute(**spec["compute"]))
    context.storage.remove(spec["marker"].rpartition("/")[0])  # The files with which the nodes were checked.
    tracker = _open_tracker(spec)

    runs = _place_runs(spec["runs"], context, nodes)
    planned_sweep = _plan_sweep(spec["sweep"], context, nodes) if spec["sweep"] else None

    problems = _train_runs(runs, nodes, tracker)
    if planned_sweep:
        search, placement = planned_sweep
        if not search.done:
            search_on_ray(search, placement, tracker)
            problems += search.faults
    if problems:
        raise UserError(f"some runs failed:{listing(problems)}")


def _open_tracker(spec: Mapping[str, Any]) -> Tracker | None:
    """Connect to the MLflow server. Without one, the client logs the runs when they come back."""
    if not spec["tracking"]:
        return None
    try:
        return Tracker.open(spec["tracking"], Path("mlflow").resolve(), spec["tags"])
    except UserError as error:
        raise UserError(
            f"the head node cannot reach the tracking server; give an address that it can. {error}"
        ) from None


def _place_runs(
    settings: Mapping[str, Any], context: RunContext, nodes: Sequence[Node]
) -> list[tuple[TrainingRun, Placement]]:
    """Return the unfinished runs with their placements. Runs with the same fingerprint are trained once."""
    runs = [context.plan(name, restore(values)) for name, values in settings.items()]
    distinct = {run.fingerprint: run for run in runs}.values()
    return [(run, place(context.compute, run.config.batch_size, nodes)) for run in distinct if not run.finished]


def _plan_sweep(dumped: Mapping[str, Any], context: RunContext, nodes: Sequence[Node]) -> tuple[Search, SweepPlacement]:
    """Rebuild the sweep from `Sweep.dump`, and check that its trials fit the nodes."""
    runs = {name: restore(settings) for name, settings in dumped["runs"].items()}
    sweep = Sweep(SweepConfig(**dumped["settings"]), runs, written={})
    for name, config in sweep.with_largest_lambdas().items():
        placement = place_trials(context.compute, [config.batch_size], 1, nodes).trial
        check_memory_on_cluster(context.plan(f"sweep of {name}", config.changed({"pairs": "all"})), placement)
    search = Search(sweep, context)
    return search, place_sweep(search, context.compute, nodes)


def _train_runs(
    runs: Sequence[tuple[TrainingRun, Placement]], nodes: Sequence[Node], tracker: Tracker | None
) -> list[str]:
    """Train as many runs at once as the nodes hold. Return a message for each run that failed."""
    at_once = min((slots(placement, nodes) // placement.workers for _, placement in runs), default=1)
    tracked = {run.name: tracker.run(run.name, run.fingerprint) for run, _ in runs} if tracker else {}
    with ThreadPoolExecutor(at_once) as pool:
        outcomes = [(run, pool.submit(_train_run, run, placement, tracked.get(run.name))) for run, placement in runs]
    problems = []
    for run, outcome in outcomes:
        if error := outcome.exception():
            problems.append(f"{run.name}: {error}")
        if tracker and run.finished:
            tracked[run.name].catch_up(run)
    return problems


def _train_run(run: TrainingRun, placement: Placement, tracked: TrackedRun | None) -> None:
    with run.lock():
        if not run.finished:
            check_memory_on_cluster(run, placement)
            train_on_ray(run, placement, tracked)
