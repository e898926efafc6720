"""The `train` stage: train a run unless storage has it finished, and copy its results to the workspace."""

from pathlib import Path

from ...components.errors import UserError
from ...components.stored import json_bytes, read_json
from ..console import say
from ..files.folders import replace_file, replacing
from ..files.ownership import check_replaceable
from ..ray.capacity import check_memory
from ..ray.embedded import embedded_ray
from ..ray.placement import place, this_machine
from ..runs.context import RunContext
from ..runs.copies import link_into_dvc_cache
from ..runs.identity import changes
from ..runs.preflight import preflight
from ..runs.training_run import HISTORY, MODEL, RECORD, TrainingRun
from ..settings.workspace import Workspace
from ..tracking.tracker import Tracker


def run_train(workspace: Workspace, name: str) -> None:
    """Bring `results/<name>` up to date, training the run if need be."""
    run = RunContext.of(workspace).plan(name, workspace.params.run(name))
    folder = workspace.results / name
    check_replaceable(folder / MODEL, folder / HISTORY, folder / RECORD)
    with run.lock():
        run.import_results(folder)
        if run.finished:
            say(f"{name}: found finished, with the same settings, scenes and version of the code")
        else:
            say_what_changed(run, folder)
            _train(workspace, run)
        _write_results(run, folder)
        link_into_dvc_cache(run, workspace.root)
        Tracker.of(workspace).run(name, run.fingerprint).catch_up(run)
    routes = run.record()["routes"]
    best_steps = ", ".join(f"step {summary['best_step']} for {route}" for route, summary in routes.items())
    say(f"{name}: results/{name}/{MODEL} has the weights of {best_steps}")


def say_what_changed(run: TrainingRun, folder: Path) -> None:
    """If `folder` holds the results of an earlier training of this run, say why they no longer count."""
    if (folder / RECORD).is_file():
        changed = changes(read_json(folder / RECORD).get("identity"), run.identity)
        reason = f"these changed: {', '.join(changed)}" if changed else "its model is missing or was edited"
        say(f"{run.name} is trained again, since {reason}")


def _train(workspace: Workspace, run: TrainingRun) -> None:
    """Check the run, and train it on a Ray cluster of this machine."""
    nodes = this_machine(run.compute)
    placement = place(run.compute, run.config.batch_size, nodes)
    check_memory(run.config, run.inputs.localise(run.storage), placement)
    say(preflight(run).summary)
    tracked = Tracker.of(workspace).run(run.name, run.fingerprint)
    with embedded_ray(nodes[0].cpus, placement.training_cpus):
        from ..ray.training import train_on_ray

        train_on_ray(run, placement, tracked)
    if not run.finished:
        raise UserError(f"{run.name} was interrupted; the same command goes on from its last checkpoint")


def _write_results(run: TrainingRun, folder: Path) -> None:
    """Copy the finished run from storage to `folder`.

    The old record is removed first and the new one written last, so a kill never leaves a record beside another model.
    """
    with replacing(folder / MODEL) as model:
        run.fetch_model(model)
        check_replaceable(folder / RECORD)
        (folder / RECORD).unlink(missing_ok=True)
    replace_file(folder / HISTORY, run.storage.read(f"{run.key}/{HISTORY}"))
    replace_file(folder / RECORD, json_bytes(run.record()))
