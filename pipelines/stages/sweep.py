"""The `sweep` stage: train the trials that storage lacks, then score the winners on the test split."""

from pathlib import Path
from typing import Any

from ...components.backbones.evaluation import Backbones
from ...components.errors import UserError, listing
from ...components.evaluation.judge import Judge
from ...components.hardware import pick_device
from ...components.stored import digest
from ..console import say
from ..files.folders import replacing
from ..files.locks import exclusive
from ..files.ownership import check_replaceable
from ..ray.capacity import check_memory
from ..ray.embedded import embedded_ray
from ..ray.placement import place_sweep, this_machine
from ..runs.context import RunContext
from ..runs.copies import link_into_dvc_cache
from ..runs.training_run import MODEL
from ..settings.params import Sweep
from ..settings.workspace import Workspace
from ..sweep.search import Search
from ..tracking.sweep import TrackedSweep, log_trial_state
from ..tracking.tracker import Tracker
from . import sweep_results as results


def run_sweep(workspace: Workspace) -> None:
    """Bring `results/sweep` up to date. Without a sweep its tables are empty, since DVC expects the folder."""
    sweep = workspace.params.sweep
    if sweep is None:
        with replacing(workspace.sweep) as folder:
            results.write_tables(folder, [], {"data_hash": None, "runs": {}})
        say("params.yaml has no `sweep` section, so there is nothing to sweep")
        return
    check_replaceable(workspace.sweep)
    with exclusive(workspace.storage, digest(sweep.dump()), "the sweep"):
        _sweep(workspace, sweep)


def _sweep(workspace: Workspace, sweep: Sweep) -> None:
    context = RunContext.of(workspace)
    Judge.load(workspace.judge, context.inputs.data_hash)  # Report a missing judge now, not after the trials.
    search = Search(sweep, context)
    tracker = Tracker.of(workspace)
    if not search.done:
        _train_trials(workspace, search, tracker)
    tracked = TrackedSweep(tracker, search)
    with tracked.parent.running():
        _check_outcome(search)
    for trial in search.trials:
        if trial.state != "finished":
            trial.discard_checkpoint()
    _write_results(workspace, search, tracked)
    tracked.parent.set_status("FINISHED")
    say(f"The trials are in results/sweep/{results.TRIALS}, and the best settings in results/sweep/{results.BEST}")


def _train_trials(workspace: Workspace, search: Search, tracker: Tracker) -> None:
    """Check that the trials fit, and train them on a Ray cluster of this machine."""
    compute = search.context.compute
    nodes = this_machine(compute)
    placement = place_sweep(search, compute, nodes)
    for group in search.groups:
        check_memory(group.config, workspace.pinned_shards, placement.trial)
    with embedded_ray(nodes[0].cpus, placement.trial.training_cpus):
        from ..ray.tuning import search_on_ray

        search_on_ray(search, placement, tracker)


def _check_outcome(search: Search) -> None:
    """Raise `UserError` if any trial could not run, or if no group has a winner."""
    if search.faults:
        raise UserError(f"these trials could not run; the same command tries them again:{listing(search.faults)}")
    if not any(group.winners for group in search.groups):
        errors = [f"{trial.run.name}: {trial.error}" for trial in search.trials]
        raise UserError(f"every trial failed:{listing(errors)}")


def _write_results(workspace: Workspace, search: Search, tracked: TrackedSweep) -> None:
    """Replace `results/sweep` with the winners' models, the tables and the best settings."""
    with replacing(workspace.sweep) as folder:
        rows = _score_and_log_trials(workspace, search, tracked, folder)
        summary = {
            "data_hash": search.context.inputs.data_hash,
            "runs": results.describe_runs(search.sweep, workspace.pinned_shards),
            "notes": search.notes,
            "curves": results.winners_curves(search),
        }
        results.write_tables(folder, rows, summary)
        results.write_best(folder, search)
        for name in (results.TRIALS, results.BEST):
            tracked.parent.log_file(folder / name)


def _score_and_log_trials(
    workspace: Workspace, search: Search, tracked_sweep: TrackedSweep, folder: Path
) -> list[dict[str, Any]]:
    """Return a row for each trial, and log it. The winners are copied into `folder` and scored on the test split."""
    backbones = Backbones(pick_device(search.context.compute.device))
    rows = []
    for group in search.groups:
        winners = {trial.run.fingerprint for trial in group.winners}
        for trial in group.trials:
            tracked = tracked_sweep.child(trial)
            log_trial_state(tracked, trial)
            test_scores = None
            if trial.run.fingerprint in winners:
                model = folder / results.model_folder(group, trial)
                test_scores = results.score_winner(trial, model, workspace, backbones)
                tracked.log_test(test_scores, model, MODEL, {"winner": "true"})
                tracked.share_weights(trial.run)
                link_into_dvc_cache(trial.run, workspace.root)
                say(f"Scored the winner {trial.run.name}")
            rows.append(results.row(group, trial, test_scores))
    return rows
