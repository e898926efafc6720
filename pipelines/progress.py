"""Show a run's progress: a bar in a terminal, and a line at each validation everywhere."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from .console import console, say
from .work import Event

_HEADLINES = ("/miou", "/rel", "/lpips", "/l1", "/swd")


class TrainingBar:
    def __init__(self, name: str) -> None:
        self._name = name
        columns = TextColumn(name, markup=False), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self._bar.add_task("starting", total=None)
        self._first: tuple[int, float] | None = None

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._bar.stop()

    def show(self, event: Event) -> None:
        if self._first is None or event.step <= self._first[0]:
            self._first = event.step, time.monotonic()
        done, eta = event.step - self._first[0], ""
        if done:
            left = (time.monotonic() - self._first[1]) / done * (event.steps - event.step)
            eta = f"ETA {timedelta(seconds=round(left))}"
        self._bar.update(self._task, completed=event.step, total=event.steps, description=eta)
        scores = [f"{k} {v:.3f}" for k, v in event.metrics.items() if k.startswith("val/") and k.endswith(_HEADLINES)]
        if scores or event.pictures or event.step % max(1, event.steps // 10) == 0:
            say("  ".join([f"{self._name} {event.step}/{event.steps}", *scores, eta]))
