"""The `train` stage: find the run's finished work by its fingerprint, or do it."""

from contextlib import nullcontext

from ..components.errors import UserError
from .cluster.embedded import embedded_ray
from .cluster.placement import Placement, place, this_machine
from .console import say, warn
from .planning import Site, check
from .progress import TrainingBar
from .tracked_run import TrackedRun
from .tracking import Tracker
from .work import HISTORY, MODEL, RECORD, Event, Work
from .workspace import Workspace, replacing


def train_on_ray(work: Work, placement: Placement, tracked: TrackedRun | None) -> None:
    """Ray must be running."""
    from .cluster.ray_train import fit

    def on_event(event: Event) -> None:
        bar.show(event)
        if tracked:
            tracked.follow([event])

    with tracked.running(work) if tracked else nullcontext(), TrainingBar(work.name) as bar:
        fit(work, placement, on_event)


def run_train(workspace: Workspace, name: str) -> None:
    work = Site.of(workspace).plan(name, workspace.params.run(name))
    with workspace.alone(name, work.fingerprint):
        _train(workspace, work)


def _train(workspace: Workspace, work: Work) -> None:
    name = work.name
    folder, latest = workspace.results / name, workspace.state / "latest" / name
    # DVC has deleted the model by now. Saying so first covers every way to fail, a kill too.
    if not work.finished and latest.is_file() and not (folder / MODEL).exists():
        warn(f"If this fails, the previous model of {name} is in {work.storage.path(latest.read_text('utf-8'))}")
    if work.finished:
        say(f"{name}: found finished in storage, with the same settings, data and code")
    else:
        nodes = this_machine(work.compute)
        placement = place(work.compute, work.config.batch_size, nodes)
        say(check(work).summary)
        tracked = Tracker.of(workspace).run(name, work.fingerprint)
        with embedded_ray(nodes[0].cpus):
            train_on_ray(work, placement, tracked)
        if not work.finished:
            raise UserError(f"{name} was interrupted; the same command goes on from its last checkpoint")

    with replacing(folder / MODEL) as model:
        work.storage.download(f"{work.key}/{MODEL}", model)
    for file in (HISTORY, RECORD):
        (folder / file).unlink(missing_ok=True)
        (folder / file).write_bytes(work.storage.read(f"{work.key}/{file}"))
    latest.parent.mkdir(parents=True, exist_ok=True)
    latest.write_text(f"{work.key}/{MODEL}", "utf-8")
    Tracker.of(workspace).run(name, work.fingerprint).catch_up(work)
    say(f"{name}: kept the weights of step {work.record()['best_step']} in results/{name}/{MODEL}")
