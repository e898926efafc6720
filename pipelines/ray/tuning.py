"""Run a search's trials on Ray Tune."""

import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import torch
from ray import tune
from ray.tune.search import Searcher

from ...components.errors import UserError
from ...components.training.meter import Diverged
from ..console import say
from ..runs.checkpoints import Checkpoints
from ..runs.history import Event, OnEvent
from ..runs.training_run import TrainingRun
from ..runs.worker import run_worker
from ..sweep.search import Search
from ..sweep.trial import Trial
from ..tracking.sweep import TrackedSweep, log_trial_state
from ..tracking.tracked_run import TrackedRun
from ..tracking.tracker import Tracker
from .placement import Placement, SweepPlacement
from .stopping import in_background, save_and_stop
from .training import run_workers, scratch_location

_ATTEMPTS = 3
"""How often Tune starts a trial whose process dies."""


def search_on_ray(search: Search, placement: SweepPlacement, tracker: Tracker | None) -> None:
    """Train trials until the search is done, and log them to MLflow. Ray must be running."""
    say(f"sweep: {search.size} trials, of which {search.ended_count} are done; {placement.at_once} at a time")
    tracked = TrackedSweep(tracker, search) if tracker else None
    with tracked.parent.running() if tracked else nullcontext():
        _run_tuner(search, placement, tracked)


def _run_tuner(search: Search, placement: SweepPlacement, tracked: TrackedSweep | None) -> None:
    os.environ.update(
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
        TUNE_MAX_PENDING_TRIALS_PG=str(placement.at_once),
        RAY_AIR_NEW_OUTPUT="0",
        RAY_CHDIR_TO_TRIAL_DIR="0",
    )
    searcher = _SearchAdapter(search, tracked, placement.trial)
    with scratch_location(search.context.storage) as location:
        tuner = tune.Tuner(
            tune.with_resources(_run_trial, tune.PlacementGroupFactory([_trial_resources(placement.trial)])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                max_concurrent_trials=placement.at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(**location, verbose=0, failure_config=tune.FailureConfig(_ATTEMPTS - 1)),
        )
        outcome = in_background(tuner.fit)
        try:
            outcome.result()
        except (KeyboardInterrupt, SystemExit):
            save_and_stop(searcher.stop(), outcome)
            raise
    if not search.done:
        raise UserError("the sweep was interrupted; the same command carries on without repeating finished trials")


def _trial_resources(placement: Placement) -> dict[str, float]:
    """Return the resources of a trial's own process."""
    if placement.workers == 1:
        return {"CPU": placement.cpus, "GPU": int(placement.gpu)}
    # This process only drives Ray Train. It must hold no CPU, or its own workers could wait for that CPU for ever.
    # Tune refuses an empty request, so it asks for a little of a resource that every head node has.
    return {"CPU": 0, "node:__internal_head__": 0.001}


class _Opaque:
    """Carries values through Tune unchanged. Tune takes apart the dicts, lists and tuples in configs and results."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents


class _SearchAdapter(Searcher):
    """Gives Tune the search's trials, and tells the search how each one ended.

    A trial that resumes after a pause is a new trial to Tune.
    """

    def __init__(self, search: Search, tracked: TrackedSweep | None, placement: Placement) -> None:
        super().__init__()
        self._search = search
        self._tracked_sweep = tracked
        self._placement = placement
        self._running: dict[str, tuple[Trial, TrackedRun | None]] = {}
        self._stopping = False

    def stop(self) -> list[TrainingRun]:
        """Start no more trials, and return the runs of those that are training."""
        self._stopping = True
        return [trial.run for trial, _ in list(self._running.values())]

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher in order to resume. Our search resumes from storage instead.

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        """Return the next trial's config, None if it must wait for running trials, or `FINISHED`."""
        if self._stopping:
            return Searcher.FINISHED
        trial = self._search.take()
        if trial is None:
            return Searcher.FINISHED if self._search.done else None
        Checkpoints(trial.run.storage, trial.run.fingerprint).withdraw_interrupt()
        tracked = None
        if self._tracked_sweep:
            tracked = self._tracked_sweep.child(trial)
            tracked.start(trial.run)
            tracked.log(tags={"state": trial.state})
        self._running[trial_id] = trial, tracked
        return {"trial": _Opaque(trial, self._placement)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        _, tracked = self._running[trial_id]
        events: Sequence[Event] = result["events"].contents
        if tracked:
            tracked.follow(events)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """Pass the trial's outcome to the search, MLflow and the console."""
        trial, tracked = self._running.pop(trial_id)
        if self._stopping:  # The trial may have been cut short, so the search is not told.
            if tracked:
                with suppress(UserError):
                    tracked.set_status("KILLED")
            return
        if error or result is None:
            self._search.end(trial, f"its process died {_ATTEMPTS} times; was it out of memory?", permanent=False)
        else:
            self._search.end(trial, result.get("error", ""), permanent=result.get("permanent", True))
        if tracked:
            log_trial_state(tracked, trial)
        say(f"[{self._search.ended_count}/{self._search.size}] {trial.run.name}: {_describe_outcome(trial)}")


def _describe_outcome(trial: Trial) -> str:
    state = "goes on" if trial.state == "waiting" else trial.state
    if trial.error:
        return f"{state}  {trial.error}"
    if trial.score is None:
        return state
    return f"{state}  val {trial.score:.3f} by step {trial.step}"


def _run_trial(config: dict[str, Any]) -> None:
    """Train one trial in a process of Tune's, and report its events and any error."""
    trial: Trial
    placement: Placement
    trial, placement = config["trial"].contents
    unsent: list[Event] = []

    def report(event: Event) -> None:
        """`tune.report` waits for the driver, so events are collected and sent with the next validation."""
        unsent.append(event)
        if event.pictures:
            tune.report({"events": _Opaque(*unsent)})
            unsent.clear()

    def fit(on_event: OnEvent) -> None:
        if placement.workers > 1:
            run_workers(trial.run, placement, on_event)
        else:
            torch.set_num_threads(placement.cpus)
            run_worker(trial.run, torch.device("cuda" if placement.gpu else "cpu"), on_event)

    failure: dict[str, Any] = {}
    try:
        trial.train(fit, report)
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        failure = {"error": cause, "permanent": isinstance(error, Diverged)}
    tune.report({"events": _Opaque(*unsent), **failure})
