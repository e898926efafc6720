"""How far a run has come."""

import time
from dataclasses import dataclass, field


@dataclass
class Progress:
    """The counters that a checkpoint saves in `progress.json`."""

    step: int = 0
    """How many steps have been taken."""
    seconds: float = 0.0
    """The time spent on them, including the time before the run was resumed."""
    history: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    """Each log step so far, with its metrics."""


class Stopwatch:
    """Measures wall time in consecutive laps."""

    def __init__(self) -> None:
        self._lap_started = time.monotonic()

    def lap(self) -> float:
        """Return the seconds since the previous call, or since the stopwatch was made."""
        now = time.monotonic()
        seconds = now - self._lap_started
        self._lap_started = now
        return seconds
