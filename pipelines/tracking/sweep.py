"""A sweep in MLflow: a parent run, with each trial nested under it."""

from contextlib import suppress

from ...components.errors import UserError
from ..settings.params import Sweep
from ..sweep.search import Search
from ..sweep.trial import Trial
from .tracked_run import TrackedRun
from .tracker import Tracker

_STATUSES = {"failed": "FAILED", "stopped": "KILLED"}


def parent_run(tracker: Tracker, sweep: Sweep, search: Search) -> TrackedRun:
    parent = tracker.run(f"sweep of {', '.join(sweep.runs)}", search.fingerprint)
    parent.log(params={"sweep": sweep.settings.model_dump(mode="json", exclude_none=True)})
    return parent


def log_ending(tracked: TrackedRun, trial: Trial) -> None:
    """If MLflow has gone away the sweep goes on, and its last step logs what is missing."""
    with suppress(UserError):
        if trial.work.finished:
            tracked.catch_up(trial.work, with_model=False)
        elif tracked.tags.get("state") != trial.state:
            tracked.start(trial.work)
            tracked.set_status(_STATUSES.get(trial.state, "SCHEDULED"))
        tracked.log(tags={"state": trial.state} | ({"error": trial.error[:2000]} if trial.error else {}))
