"""Show a run's progress: a bar in a terminal, and a line at each validation everywhere."""

import time
from collections import deque
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ...components.metrics.table import METRICS
from ..console import console, say
from .history import Event

_ETA_EVENTS = 11
"""The ETA follows this many recent events. The first epoch, which fills the caches, is no guide to the rest."""
_LINES_PER_RUN = 10
"""Besides those at validations."""


def _printed_scores(event: Event) -> list[str]:
    """Format those of an event's validation scores that the table of metrics marks as `printed`."""
    printed = tuple(f"/{metric.name}" for metric in METRICS if metric.printed)
    return [
        f"{key} {score:.3f}" for key, score in event.metrics.items() if key.startswith("val/") and key.endswith(printed)
    ]


class TrainingBar:
    """Shows the events of one run. Use it as a context manager."""

    def __init__(self, name: str) -> None:
        self._name = name
        columns = TextColumn(name, markup=False), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("starting", total=None)
        self._recent: deque[tuple[int, float]] = deque(maxlen=_ETA_EVENTS)
        """Steps, and the times at which they were reported."""

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._bar.stop()

    def show(self, event: Event) -> None:
        """Move the bar, and print a line at each validation and each tenth of the run."""
        eta = self._update_eta(event)
        self._bar.update(self._task, completed=event.step, total=event.steps, description=eta)
        scores = _printed_scores(event)
        steps_per_line = max(1, event.steps // _LINES_PER_RUN)
        if scores or event.pictures or event.step % steps_per_line == 0:
            say("  ".join([f"{self._name} {event.step}/{event.steps}", *scores, eta]))

    def _update_eta(self, event: Event) -> str:
        """Record an event's time, and return the time that is left, or "" if it is not yet known."""
        if self._recent and event.step <= self._recent[-1][0]:
            self._recent.clear()  # The run went back to a checkpoint.
        now = time.monotonic()
        self._recent.append((event.step, now))
        first_step, first_time = self._recent[0]
        if event.step == first_step:
            return ""
        seconds_per_step = (now - first_time) / (event.step - first_step)
        seconds_left = seconds_per_step * (event.steps - event.step)
        return f"ETA {timedelta(seconds=round(seconds_left))}"
