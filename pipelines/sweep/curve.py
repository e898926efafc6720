"""A trial's validation scores so far, and how they are kept in storage, where they outlive a crash."""

import json
import math
from dataclasses import dataclass, field
from typing import Self

from ...components.evaluation.scoring import lower_is_better
from ..runs.work import HISTORY, TrainingRun, read_history

TO_THE_END = math.inf
"""The budget of a trial that does not pause. Other budgets are numbers of validations."""


def history_of(work: TrainingRun) -> list[tuple[int, dict[str, float]]]:
    """The metrics of finished work, by step."""
    return read_history(work.storage.read(f"{work.key}/{HISTORY}").decode())


def _key(work: TrainingRun) -> str:
    """By the trial's fingerprint, so that every sweep that has this trial finds it."""
    return f"sweeps/curves/{work.fingerprint}.json"


@dataclass
class Curve:
    metric: str | None
    points: list[tuple[int, float]] = field(default_factory=list)
    """The step and the score of each validation."""
    error: str = ""
    """How it diverged, if it did."""
    last_step: int | None = None
    """Set once it has finished."""

    @classmethod
    def load(cls, work: TrainingRun, metric: str | None) -> Self:
        curve = cls(metric)
        if work.storage.exists(_key(work)):
            stored = json.loads(work.storage.read(_key(work)))
            curve.points, curve.error = [(step, score) for step, score in stored["points"]], stored["error"]
        if work.finished:
            history = history_of(work)
            for step, metrics in history:
                curve.add(step, metrics)
            curve.error, curve.last_step = "", history[-1][0]
        return curve

    def save(self, work: TrainingRun) -> None:
        work.storage.write(_key(work), json.dumps({"points": self.points, "error": self.error}).encode())

    def add(self, step: int, metrics: dict[str, float]) -> bool:
        """Whether these metrics held a new validation. A step that is trained again keeps its first score."""
        score = metrics.get(f"val/{self.metric}")
        if score is None or (self.points and step <= self.points[-1][0]):
            return False
        self.points.append((step, score))
        return True

    @property
    def sign(self) -> int:
        """The factor that turns a score into a loss."""
        return 1 if lower_is_better(self.metric or "") else -1

    def reached(self, budget: float) -> bool:
        return self.last_step is not None or len(self.points) >= budget

    def within(self, budget: float) -> list[tuple[int, float]]:
        return self.points[: int(min(budget, len(self.points)))]

    def best(self, budget: float) -> float | None:
        """The best score of the first `budget` validations."""
        scores = (score for _, score in self.within(budget) if math.isfinite(score))
        return min(scores, key=lambda score: self.sign * score, default=None)
