"""What a sweep's scores allow the report to say about how many pairs are enough."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from ....components.evaluation.scoring import lower_is_better
from .titles import TITLES

ENOUGH = 0.9
"""The share of the largest count's score that a smaller count must reach."""
CONVERGED = 0.95
"""The share of its final score that training must have reached with half as much learning."""
_MIN_REPEATS, _MIN_SCENES = 2, 20
_TRAIN_LONGER = "Raise `steps` in the sweep's `settings`."


class Point(NamedTuple):
    """The winning trials of one run at one number of pairs, on one route."""

    training_pairs: int
    val_pairs: int
    steps: int
    scenes: int
    scores: Sequence[float]
    """On the test split, one for each repeat."""
    halfway: float | None
    """The repeats' mean `halfway_share`. None if it is not known."""
    diverged: int = 0
    """Repeats that have no score."""

    @property
    def pairs(self) -> int:
        return self.training_pairs + self.val_pairs

    @property
    def mean(self) -> float:
        return fmean(self.scores)


class Run(NamedTuple):
    """A run outside the sweep, with a test score on the same route."""

    name: str
    same_model: bool
    training_pairs: int
    val_pairs: int
    steps: int
    score: float


def share(score: float, reference: float, metric: str) -> float:
    """How much of the reference a score reaches: above 1 is better than it, whichever way the metric points."""
    numerator, denominator = (reference, score) if lower_is_better(metric) else (score, reference)
    if denominator > 0:
        return numerator / denominator
    return float("inf") if numerator > 0 else 1.0


def halfway_share(curve: Mapping[str, Any], route: str, metric: str) -> float | None:
    """How much of its best validation score a trial had when half of its learning was done. None if not measured.

    Learning is the sum of the learning rate over the steps. A rate that decays to zero flattens the end of any curve,
    so counting in steps would take that for convergence.
    """
    key, decaying = f"val/{route}/{metric}", curve["decay"] * curve["steps"]
    points = [(step, scores[key]) for step, scores in curve["history"] if key in scores]

    def learning(step: int) -> float:
        into_decay = max(step - (curve["steps"] - decaying), 0)
        return float(step - into_decay**2 / (2 * decaying) if into_decay else step)

    early = [score for step, score in points if learning(step) <= learning(points[-1][0]) / 2]
    best = min if lower_is_better(metric) else max
    return share(best(early), best(score for _, score in points), metric) if early else None


def finding(points: Sequence[Point], metric: str, total: int, runs: Sequence[Run] = ()) -> str:
    """What one run's points show. `total` is the number of training pairs that the data has."""
    points = sorted(points, key=lambda point: point.training_pairs)
    fewest, most = points[0], points[-1]
    if doubt := _too_little_data(points) or _not_converged(points, metric, runs):
        shown = ", ".join(f"{point.mean:.3f} with {point.pairs} pairs" for point in points)
        steps = "–".join(map(str, sorted({min(p.steps for p in points), max(p.steps for p in points)})))
        return (
            f"After {steps} steps, {TITLES[metric]} is {shown}. This does not show how many pairs are enough: {doubt}"
        )

    def shares(point: Point) -> list[float]:
        return [share(score, most.mean, metric) for score in point.scores]

    def stated(point: Point) -> str:
        reached, whole = share(point.mean, most.mean, metric), _count(most, total)
        if lower_is_better(metric) and most.mean == 0:
            return f"{_count(point, total)} leave an error of {point.mean:.3f}, and {whole} none"
        if lower_is_better(metric):
            return f"{_count(point, total)} give {point.mean / most.mean:.2f} times the error of {whole}"
        return f"{_count(point, total)} give {reached:.0%} of the score of {whole}"

    enough = [min(shares(point)) >= ENOUGH for point in points[:-1]]
    if min(shares(most)) <= max(shares(fewest)):
        if all(enough):
            span = f"from {_count(fewest, total)} to {_count(most, total)}"
            return f"Going {span} gains nothing beyond the spread over seeds."
        return "The spread over seeds is too wide to show how many pairs are enough. List more `seeds`."
    for index, point in enumerate(points[:-1]):
        if all(enough[index:]):
            return f"{stated(point)}."
    if max(shares(points[-2])) < min(shares(most)):
        return f"More pairs still help: {stated(points[-2])}."
    return (
        f"{_count(most, total)} beat {_count(fewest, total)}, but the spread over seeds is too wide to show whether "
        f"{points[-2].pairs} are enough. List more `seeds`."
    )


def _count(point: Point | Run, total: int | None = None) -> str:
    training = f"all {point.training_pairs}" if point.training_pairs == total else str(point.training_pairs)
    if not point.val_pairs:
        return f"{training} pairs"
    return f"{point.training_pairs + point.val_pairs} pairs ({training} training + {point.val_pairs} validation)"


def _too_little_data(points: Sequence[Point]) -> str | None:
    if any(point.diverged for point in points):
        return "some seeds diverged, and the scores are those of the rest. Try a lower `lr` or smaller λs."
    if min(len(point.scores) for point in points) < _MIN_REPEATS:
        return "one seed has no spread. List several under `seeds`."
    if (scenes := min(point.scenes for point in points)) < _MIN_SCENES:
        return f"that takes {_MIN_SCENES} test scenes, and this route has {scenes}."
    return None


def _not_converged(points: Sequence[Point], metric: str, runs: Sequence[Run]) -> str | None:
    """Why the trials' scores may be limited by their training and not by their pairs."""
    most, steps = points[-1], max(point.steps for point in points)
    best = min if lower_is_better(metric) else max
    top = best(score for point in points for score in point.scores)
    if top == 0 and not lower_is_better(metric):
        return f"the trials have learned nothing. {_TRAIN_LONGER}"
    longer = [run for run in runs if run.steps > steps and run.training_pairs <= most.training_pairs]
    if better := [run for run in longer if share(run.score, top, metric) > 1]:
        run = max(better, key=lambda run: (run.same_model, share(run.score, top, metric)))
        advice = _TRAIN_LONGER if run.same_model else f"Sweep {run.name}, or raise `steps` in the sweep's `settings`."
        return (
            f"the run {run.name} beats them all, with {run.score:.3f} from {_count(run)} in {run.steps} steps. {advice}"
        )
    known = [(point.halfway, point.pairs) for point in points if point.halfway is not None]
    if known and (slowest := min(known))[0] < CONVERGED:
        return (
            f"the trials were still improving. With {slowest[1]} pairs, they had {slowest[0]:.0%} of their final "
            f"validation score halfway through their learning. {_TRAIN_LONGER}"
        )
    confirmed = any(r.same_model and r.steps >= 2 * steps and r.training_pairs == most.training_pairs for r in longer)
    if len(known) < len(points) and not confirmed:
        return (
            f"nothing shows that the trials converged, since {TITLES[metric]} was not measured on val early in "
            f"training. Add a run of this model with `pairs: {most.training_pairs}` and {2 * steps} steps or more."
        )
    return None
