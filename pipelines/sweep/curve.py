"""A trial's validation scores so far. They are kept in storage, so that they survive a crash."""

import json
import math
from dataclasses import dataclass, field
from typing import Self

from ...components.metrics.table import lower_is_better
from ..runs.training_run import TrainingRun

TO_THE_END = math.inf
"""The budget of a trial that does not pause. Other budgets are numbers of validations."""


def _key(run: TrainingRun) -> str:
    """Return the curve's storage key. It depends on the trial alone, so every sweep that has this trial finds it."""
    return f"sweeps/curves/{run.fingerprint}.json"


@dataclass
class Curve:
    """The scores of one trial on the validation metric that selects its weights."""

    metric: str | None
    points: list[tuple[int, float]] = field(default_factory=list)
    """The step and the score of each validation."""
    error: str = ""
    """The message with which the trial diverged, if it did."""
    last_step: int | None = None
    """None until the trial has finished."""

    @classmethod
    def load(cls, run: TrainingRun, metric: str | None) -> Self:
        """Read the stored scores, and complete them from the run's history if it has finished."""
        curve = cls(metric)
        if run.storage.exists(_key(run)):
            stored = json.loads(run.storage.read(_key(run)))
            curve.points = [(step, score) for step, score in stored["points"]]
            curve.error = stored["error"]
        if run.finished:
            history = run.history()
            for step, metrics in history:
                curve.add(step, metrics)
            curve.error = ""
            curve.last_step, _ = history[-1]
        return curve

    def save(self, run: TrainingRun) -> None:
        run.storage.write(_key(run), json.dumps({"points": self.points, "error": self.error}).encode())

    def add(self, step: int, metrics: dict[str, float]) -> bool:
        """Add a step's validation score, and return whether it was new. A step trained again keeps its first score."""
        score = metrics.get(f"val/{self.metric}")
        if score is None or (self.points and step <= self.points[-1][0]):
            return False
        self.points.append((step, score))
        return True

    @property
    def sign(self) -> int:
        """The factor that turns a score into a loss. Without a metric there are no scores, and it is 1."""
        if self.metric is None or lower_is_better(self.metric):
            return 1
        return -1

    def reached(self, budget: float) -> bool:
        """Return whether the trial has had `budget` validations, or has finished."""
        return self.last_step is not None or len(self.points) >= budget

    def within(self, budget: float) -> list[tuple[int, float]]:
        """Return the points of the first `budget` validations."""
        return self.points[: int(min(budget, len(self.points)))]

    def best(self, budget: float) -> float | None:
        """Return the best finite score of the first `budget` validations."""
        scores = (score for _, score in self.within(budget) if math.isfinite(score))
        return min(scores, key=lambda score: self.sign * score, default=None)
