"""The `train` stage: find the run's finished work by its fingerprint, or do it."""

from contextlib import nullcontext
from pathlib import Path

from ...components.errors import UserError
from ...components.stored import json_bytes, read_json
from ..console import say
from ..files.folders import replace_file, replacing
from ..files.ownership import check_replaceable
from ..ray.capacity import check_memory
from ..ray.embedded import embedded_ray
from ..ray.placement import Placement, place, this_machine
from ..runs.copies import link_into_dvc_cache
from ..runs.identity import changes
from ..runs.planning import RunContext, check
from ..runs.progress import TrainingBar
from ..runs.work import HISTORY, MODEL, RECORD, Event, TrainingRun
from ..settings.workspace import Workspace
from ..tracking.tracked_run import TrackedRun
from ..tracking.tracker import Tracker


def train_on_ray(work: TrainingRun, placement: Placement, tracked: TrackedRun | None) -> None:
    """Ray must be running."""
    from ..ray.training import fit

    def on_event(event: Event) -> None:
        bar.show(event)
        if tracked:
            tracked.follow([event])

    with tracked.running(work) if tracked else nullcontext(), TrainingBar(work.name) as bar:
        fit(work, placement, on_event)


def run_train(workspace: Workspace, name: str) -> None:
    work, folder = RunContext.of(workspace).plan(name, workspace.params.run(name)), workspace.results / name
    check_replaceable(folder / MODEL, folder / HISTORY, folder / RECORD)
    with work.claim():
        work.adopt(folder)
        if work.finished:
            say(f"{name}: found finished, with the same settings, scenes and version of the code")
        else:
            say_what_changed(work, folder)
            _train(workspace, work)
        _write_results(work, folder)
        link_into_dvc_cache(work, workspace.root)
        Tracker.of(workspace).run(name, work.fingerprint).catch_up(work)
    kept = ", ".join(f"step {own['best_step']} for {route}" for route, own in work.record()["routes"].items())
    say(f"{name}: results/{name}/{MODEL} has the weights of {kept}")


def say_what_changed(work: TrainingRun, folder: Path) -> None:
    """If `folder` holds the results of an earlier training of this run, say why they no longer count."""
    if (folder / RECORD).is_file():
        changed = changes(read_json(folder / RECORD).get("identity"), work.identity)
        reason = f"these changed: {', '.join(changed)}" if changed else "its model is missing or was edited"
        say(f"{work.name} is trained again, since {reason}")


def _train(workspace: Workspace, work: TrainingRun) -> None:
    nodes = this_machine(work.compute)
    placement = place(work.compute, work.config.batch_size, nodes)
    check_memory(work.config, work.inputs.localise(work.storage), placement)
    say(check(work).summary)
    tracked = Tracker.of(workspace).run(work.name, work.fingerprint)
    with embedded_ray(nodes[0].cpus, placement.training_cpus):
        train_on_ray(work, placement, tracked)
    if not work.finished:
        raise UserError(f"{work.name} was interrupted; the same command goes on from its last checkpoint")


def _write_results(work: TrainingRun, folder: Path) -> None:
    """The record goes first and comes back last, so a kill midway never leaves it beside another run's model."""
    with replacing(folder / MODEL) as model:
        work.fetch_model(model)
        check_replaceable(folder / RECORD)
        (folder / RECORD).unlink(missing_ok=True)
    replace_file(folder / HISTORY, work.storage.read(f"{work.key}/{HISTORY}"))
    replace_file(folder / RECORD, json_bytes(work.record()))
