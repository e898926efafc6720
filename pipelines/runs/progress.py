"""Show a run's progress: a bar in a terminal, and a line at each validation everywhere."""

import time
from collections import deque
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from ..console import console, say
from .work import Event

_PACE_EVENTS = 11
_HEADLINES = ("/miou", "/rel", "/lpips", "/l1", "/swd")


class TrainingBar:
    def __init__(self, name: str) -> None:
        self._name = name
        columns = TextColumn(name, markup=False), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("starting", total=None)
        self._recent: deque[tuple[int, float]] = deque(maxlen=_PACE_EVENTS)
        """Steps and their times. The first epoch, which fills the caches, is no guide to the rest."""

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._bar.stop()

    def show(self, event: Event) -> None:
        if self._recent and event.step <= self._recent[-1][0]:
            self._recent.clear()
        self._recent.append((event.step, time.monotonic()))
        (step, then), eta = self._recent[0], ""
        if event.step > step:
            left = (time.monotonic() - then) / (event.step - step) * (event.steps - event.step)
            eta = f"ETA {timedelta(seconds=round(left))}"
        self._bar.update(self._task, completed=event.step, total=event.steps, description=eta)
        scores = [f"{k} {v:.3f}" for k, v in event.metrics.items() if k.startswith("val/") and k.endswith(_HEADLINES)]
        if scores or event.pictures or event.step % max(1, event.steps // 10) == 0:
            say("  ".join([f"{self._name} {event.step}/{event.steps}", *scores, eta]))
