"""The `train` stage: find the run's finished work by its fingerprint, or do it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from ..components.data.shards import Manifest
from ..components.errors import UserError
from ..components.models.config import RunConfig
from ..components.models.table import MODELS
from ..components.stored import digest
from ..components.training.setup import build_model
from ..components.training.validation import Validation
from .console import say
from .embedded import embedded_ray
from .fingerprint import of_training
from .placement import Placement, place, this_machine
from .progress import TrainingBar
from .tracking import TrackedRun, Tracker
from .work import HISTORY, MODEL, RECORD, Event, Work
from .workspace import Workspace, replacing


def plan(workspace: Workspace, name: str, config: RunConfig) -> Work:
    data_hash = Manifest.load(workspace.shards).data_hash
    fingerprint = digest([of_training(config), data_hash])
    return Work(name, fingerprint, config, data_hash, workspace.shards, workspace.storage, workspace.params.compute)


def check(work: Work) -> str:
    """Refuse a run that cannot start, fetch the weights that it needs, and say what it will train on."""
    try:
        model = build_model(MODELS[work.config.model], work.config, work.shards)
        validation = Validation(model, work.shards, torch.device("cpu"))
    except UserError as error:
        raise UserError(f"{work.name}: {error}") from None
    selection = model.task.selection
    keeping = f"keeping the best by {validation.metric}" if validation.metric else "keeping the final weights"
    return (
        f"{work.name}: {work.config.model} ({work.config.preset}) for {model.steps} steps on {len(selection.pairs)} "
        f"pairs and {selection.extra} unpaired scenes, with {validation.pairs} validation pairs, {keeping}"
    )


@contextmanager
def running(tracked: TrackedRun) -> Iterator[None]:
    """Keep a tracked run's status true, however the block ends."""
    tracked.set_status("RUNNING")
    try:
        yield
    except BaseException as error:
        with suppress(UserError):
            tracked.set_status("FAILED" if isinstance(error, Exception) else "KILLED")
        raise


def train_on_ray(work: Work, placement: Placement, tracked: TrackedRun | None, one_machine: bool) -> None:
    """Ray must be running."""
    from .ray_train import fit

    with TrainingBar(work.name) as bar:

        def on_event(event: Event) -> None:
            bar.show(event)
            if tracked:
                tracked.follow(event)

        fit(work, placement, on_event, one_machine)


def run_train(workspace: Workspace, name: str) -> None:
    work = plan(workspace, name, workspace.params.run(name))
    if work.finished:
        say(f"{name}: found finished in storage, with the same settings, data and code")
        tracked = Tracker.of(workspace).run(name, work.fingerprint)
    else:
        nodes = this_machine(work.compute)
        placement = place(work.compute, work.config.batch_size, nodes)
        say(check(work))
        tracked = Tracker.of(workspace).run(name, work.fingerprint)
        tracked.describe(work)
        with running(tracked), embedded_ray(nodes[0].cpus):
            train_on_ray(work, placement, tracked, one_machine=True)

    folder = workspace.results / name
    with replacing(folder / MODEL) as model:
        work.storage.download(f"{work.key}/{MODEL}", model)
    for file in (HISTORY, RECORD):
        (folder / file).unlink(missing_ok=True)
        (folder / file).write_bytes(work.storage.read(f"{work.key}/{file}"))
    tracked.catch_up(work)
    record = work.record()
    say(f"{name}: kept the weights of step {record['best_step']} in {(folder / MODEL).relative_to(workspace.root)}")
