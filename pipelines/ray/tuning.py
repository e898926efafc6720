"""Run a search's trials on Ray Tune."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from ray import tune
from ray.tune.search import Searcher

from ...components.errors import UserError
from ...components.training.meter import Diverged
from ..console import say
from ..runs.checkpoints import Checkpoints
from ..runs.work import Event, TrainingRun
from ..sweep.search import Search
from ..sweep.trial import Send, Trial
from ..tracking.sweep import log_ending
from ..tracking.tracked_run import TrackedRun
from ..tracking.tracker import Tracker
from .placement import Placement
from .stopping import in_background, save_and_stop
from .training import fit, scratch_run

_ATTEMPTS = 3


class _Parcel:
    """Tune takes apart the dicts, lists and tuples in a trial's config and results, and leaves other objects whole."""

    def __init__(self, *contents: Any) -> None:
        self.contents = contents


class _Driver(Searcher):
    """Hands Tune the search's trials, and hands back how each one did. A trial that goes on after a pause is a new
    trial to Tune."""

    def __init__(self, search: Search, logging: tuple[Tracker, TrackedRun] | None, placement: Placement) -> None:
        super().__init__()
        self._search, self._logging, self._placement = search, logging, placement
        self._running: dict[str, tuple[Trial, TrackedRun | None]] = {}
        self._stopping = False

    def stop(self) -> list[TrainingRun]:
        """Start no more trials, and give those that are running."""
        self._stopping = True
        return [trial.work for trial, _ in list(self._running.values())]

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its searcher so as to resume, which storage already sees to.

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        if self._stopping or (trial := self._search.take()) is None:
            return Searcher.FINISHED if self._stopping or self._search.done else None
        Checkpoints(trial.work.storage, trial.work.fingerprint).withdraw_interrupt()
        tracked = None
        if self._logging:
            tracker, parent = self._logging
            tracked = tracker.run(trial.work.name, trial.work.fingerprint, parent)
            tracked.start(trial.work)
            tracked.log(tags={"state": trial.state})
        self._running[trial_id] = trial, tracked
        return {"trial": _Parcel(trial, self._placement)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        _, tracked = self._running[trial_id]
        events: Sequence[Event] = result["events"].contents
        if tracked:
            tracked.follow(events)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        trial, tracked = self._running.pop(trial_id)
        if self._stopping:  # It may have been cut short, which is no outcome.
            with suppress(UserError):
                if tracked:
                    tracked.set_status("KILLED")
            return
        if error or result is None:
            self._search.end(trial, f"its process died {_ATTEMPTS} times; was it out of memory?", lasting=False)
        else:
            self._search.end(trial, result.get("error", ""), lasting=result.get("lasting", True))
        if tracked:
            log_ending(tracked, trial)
        ended = sum(other.ended for other in self._search.trials)
        state = "goes on" if trial.state == "waiting" else trial.state
        detail = trial.error or ("" if trial.score is None else f"val {trial.score:.3f} by step {trial.step}")
        say(f"[{ended}/{self._search.size}] {trial.work.name}: {state}  {detail}")


def _run_trial(config: dict[str, Any]) -> None:
    trial: Trial
    placement: Placement
    trial, placement = config["trial"].contents
    unsent: list[Event] = []

    def send(event: Event) -> None:
        """A report makes the trial wait for the driver, so the loss terms travel with the next validation."""
        unsent.append(event)
        if event.pictures:
            tune.report({"events": _Parcel(*unsent)})
            unsent.clear()

    def run(on_event: Send) -> None:
        if placement.workers > 1:
            fit(trial.work, placement, on_event)
        else:
            torch.set_num_threads(placement.cpus)
            trial.work.run(torch.device("cuda" if placement.gpu else "cpu"), on_event)

    ending: dict[str, Any] = {}
    try:
        trial.train(run, send)
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        ending = {"error": cause, "lasting": isinstance(error, Diverged)}
    tune.report({"events": _Parcel(*unsent), **ending})


def run_trials(search: Search, placement: Placement, at_once: int, logging: tuple[Tracker, TrackedRun] | None) -> None:
    """Ray must be running."""
    os.environ.update(
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
        TUNE_MAX_PENDING_TRIALS_PG=str(at_once),
        RAY_AIR_NEW_OUTPUT="0",
        RAY_CHDIR_TO_TRIAL_DIR="0",
    )
    # A trial that only drives Ray Train must hold no CPU, or its own workers could wait for that CPU for ever.
    # Tune refuses an empty request, so it asks for a sliver of the head node's name.
    resources: dict[str, float] = {"CPU": 0, "node:__internal_head__": 0.001}
    if placement.workers == 1:
        resources = {"CPU": placement.cpus, "GPU": int(placement.gpu)}
    driver = _Driver(search, logging, placement)
    with scratch_run(search.trials[0].work.storage) as location:
        tuner = tune.Tuner(
            tune.with_resources(_run_trial, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=driver,
                num_samples=-1,
                max_concurrent_trials=at_once,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(**location, verbose=0, failure_config=tune.FailureConfig(_ATTEMPTS - 1)),
        )
        outcome = in_background(tuner.fit)
        try:
            outcome.result()
        except (KeyboardInterrupt, SystemExit):
            save_and_stop(driver.stop(), outcome)
            raise
    if not search.done:
        raise UserError("the sweep was interrupted; the same command carries on without repeating finished trials")
