"""The `sweep` stage: run the trials that storage lacks, then score the winners on the test split."""

from collections.abc import Sequence
from contextlib import nullcontext

from ...components.errors import UserError, listing
from ...components.evaluation.backbones import Backbones
from ...components.evaluation.judge import Judge
from ...components.hardware import pick_device
from ...components.stored import digest
from ..console import say
from ..files.folders import replacing
from ..files.locks import exclusive
from ..files.ownership import check_replaceable
from ..ray.capacity import check_memory
from ..ray.embedded import embedded_ray
from ..ray.placement import Node, Placement, place_trials, this_machine
from ..runs.copies import link_into_dvc_cache
from ..runs.planning import RunContext
from ..runs.work import MODEL
from ..settings.params import Sweep
from ..settings.workspace import Workspace
from ..sweep.search import Search
from ..tracking.sweep import log_ending, parent_run
from ..tracking.tracker import Tracker
from . import sweep_results as results


def fit_sweep(search: Search, context: RunContext, nodes: Sequence[Node]) -> tuple[Placement, int]:
    """Refuse a sweep that the nodes cannot hold."""
    left = search.size - sum(trial.ended for trial in search.trials)
    try:
        return place_trials(context.compute, [group.config.batch_size for group in search.groups], max(left, 1), nodes)
    except UserError as error:
        raise UserError(f"the sweep does not fit: {error}") from None


def search_on_ray(sweep: Sweep, search: Search, fit: tuple[Placement, int], tracker: Tracker | None) -> None:
    """Ray must be running."""
    from ..ray.tuning import run_trials

    say(f"sweep: {search.size} trials, of which {sum(t.ended for t in search.trials)} are done; {fit[1]} at a time")
    logging = (tracker, parent_run(tracker, sweep, search)) if tracker else None
    with logging[1].running() if logging else nullcontext():
        run_trials(search, *fit, logging)


def run_sweep(workspace: Workspace) -> None:
    if (sweep := workspace.params.sweep) is None:
        with replacing(workspace.sweep) as folder:
            results.write_tables(folder, [], {"data_hash": None, "runs": {}})
        say("params.yaml has no `sweep` section, so there is nothing to sweep")
        return
    check_replaceable(workspace.sweep)
    with exclusive(workspace.storage, digest(sweep.dump()), "the sweep"):
        _sweep(workspace, sweep)


def _sweep(workspace: Workspace, sweep: Sweep) -> None:
    context = RunContext.of(workspace)
    Judge.load(workspace.judge, context.inputs.data_hash)  # Better missed now than after the trials.
    search, tracker = Search(sweep, context), Tracker.of(workspace)
    if not search.done:
        nodes = this_machine(context.compute)
        fit = fit_sweep(search, context, nodes)
        for group in search.groups:
            check_memory(group.config, workspace.pinned_shards, fit[0])
        with embedded_ray(nodes[0].cpus, fit[0].training_cpus):
            search_on_ray(sweep, search, fit, tracker)
    parent = parent_run(tracker, sweep, search)
    with parent.running():
        if search.faults:
            raise UserError(f"these trials could not run; the same command tries them again:{listing(search.faults)}")
        if not any(group.winners for group in search.groups):
            raise UserError(f"every trial failed:{listing([f'{t.work.name}: {t.error}' for t in search.trials])}")

    for trial in search.trials:
        if trial.state != "finished":
            trial.discard_checkpoint()

    rows, backbones = [], Backbones(pick_device(context.compute.device))
    with replacing(workspace.sweep) as folder:
        for group in search.groups:
            winners = {trial.work.fingerprint for trial in group.winners}
            for trial in group.trials:
                tracked, test = tracker.run(trial.work.name, trial.work.fingerprint, parent), None
                log_ending(tracked, trial)
                if trial.work.fingerprint in winners:
                    model = folder / results.model_folder(group, trial)
                    test = results.score_winner(trial, model, workspace, backbones)
                    tracked.log_test(test, model, MODEL, {"winner": "true"})
                    tracked.share_weights(trial.work)
                    link_into_dvc_cache(trial.work, workspace.root)
                    say(f"Scored the winner {trial.work.name}")
                rows.append(results.row(group, trial, test))
        about = {
            "data_hash": context.inputs.data_hash,
            "runs": results.describe_runs(sweep, workspace.pinned_shards),
            "notes": search.notes,
            "curves": results.winners_curves(search),
        }
        results.write_tables(folder, rows, about)
        results.write_best(folder, sweep, search)
        for name in (results.TRIALS, results.BEST):
            parent.file(folder / name)
    parent.set_status("FINISHED")
    say(f"The trials are in results/sweep/{results.TRIALS}, and the best settings in results/sweep/{results.BEST}")
