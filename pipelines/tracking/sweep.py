"""A sweep in MLflow: a parent run, with each trial nested under it."""

from contextlib import suppress

from ...components.errors import UserError
from ..sweep.search import Search
from ..sweep.trial import Trial
from .tracked_run import TrackedRun
from .tracker import Tracker

_STATUSES = {"failed": "FAILED", "stopped": "KILLED"}
"""MLflow's status for a trial's state. A trial that may yet resume is SCHEDULED."""
_LONGEST_ERROR = 2000


class TrackedSweep:
    """Finds or creates the MLflow runs of one sweep."""

    def __init__(self, tracker: Tracker, search: Search) -> None:
        self._tracker = tracker
        self.parent = tracker.run(f"sweep of {', '.join(search.sweep.runs)}", search.fingerprint)
        self.parent.log(params={"sweep": search.sweep.settings.model_dump(mode="json", exclude_none=True)})

    def child(self, trial: Trial) -> TrackedRun:
        return self._tracker.run(trial.run.name, trial.run.fingerprint, self.parent)


def log_trial_state(tracked: TrackedRun, trial: Trial) -> None:
    """Log how a trial ended or paused.

    If MLflow cannot be reached the sweep goes on, and logs what is missing at its end.
    """
    with suppress(UserError):
        if trial.run.finished:
            tracked.catch_up(trial.run, with_model=False)
        elif tracked.tags.get("state") != trial.state:
            tracked.start(trial.run)
            tracked.set_status(_STATUSES.get(trial.state, "SCHEDULED"))
        tags: dict[str, str] = {"state": trial.state}
        if trial.error:
            tags["error"] = trial.error[:_LONGEST_ERROR]
        tracked.log(tags=tags)
