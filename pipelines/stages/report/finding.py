"""Decide what a sweep's scores show about how many pairs are enough, and put it in a sentence."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from ....components.metrics.table import find_metric, lower_is_better

ENOUGH = 0.9
"""Fewer pairs are enough if they reach this share of the score with the most pairs."""
CONVERGED = 0.95
"""A trial has converged if its `halfway_share` is at least this."""
_MIN_REPEATS = 2
_MIN_SCENES = 20
_TRAIN_LONGER = "Raise `steps` in the sweep's `settings`."


class Point(NamedTuple):
    """The winning trials of one run at one number of pairs, on one route."""

    training_pairs: int
    val_pairs: int
    steps: int
    scenes: int
    """The number of test scenes behind each score."""
    scores: Sequence[float]
    """On the test split, one for each repeat."""
    halfway: float | None
    """The repeats' mean `halfway_share`. None if it is not known."""
    diverged: int = 0
    """The number of repeats that failed, and so have no score."""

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
    """Return how much of the reference a score reaches. Above 1 is better than it, whichever way the metric points."""
    numerator, denominator = (reference, score) if lower_is_better(metric) else (score, reference)
    if denominator > 0:
        return numerator / denominator
    return float("inf") if numerator > 0 else 1.0


def _best(scores: Iterable[float], metric: str) -> float:
    return min(scores) if lower_is_better(metric) else max(scores)


def halfway_share(curve: Mapping[str, Any], route: str, metric: str) -> float | None:
    """Return how much of its best validation score a trial had halfway through training. None if not measured.

    Progress is counted as the sum of the learning rate over the steps. A rate that decays to zero flattens the end of
    any curve, so counting in steps would mistake that for convergence.
    """
    key = f"val/{route}/{metric}"
    points = [(step, logged[key]) for step, logged in curve["history"] if key in logged]
    if not points:
        return None
    decay_steps = curve["decay"] * curve["steps"]
    decay_start = curve["steps"] - decay_steps

    def summed_rate(step: int) -> float:
        """Integrate a rate that is 1, and then falls linearly to 0."""
        if step <= decay_start:
            return float(step)
        return float(step - (step - decay_start) ** 2 / (2 * decay_steps))

    last_step, _ = points[-1]
    early = [score for step, score in points if summed_rate(step) <= summed_rate(last_step) / 2]
    if not early:
        return None
    return share(_best(early, metric), _best((score for _, score in points), metric), metric)


def finding(points: Sequence[Point], metric: str, total: int, runs: Sequence[Run] = ()) -> str:
    """State what one run's points show. `total` is the number of training pairs that the data has."""
    points = sorted(points, key=lambda point: point.training_pairs)
    doubt = _too_little_data(points) or _not_converged(points, metric, runs)
    if doubt:
        return f"{_scores_alone(points, metric)} This does not show how many pairs are enough: {doubt}"

    fewest, second_most, most = points[0], points[-2], points[-1]

    def shares(point: Point) -> list[float]:
        """Return each repeat's share of the mean score with the most pairs."""
        return [share(score, most.mean, metric) for score in point.scores]

    def clearly_worse_than_most(point: Point) -> bool:
        return max(shares(point)) < min(shares(most))

    enough = [min(shares(point)) >= ENOUGH for point in points[:-1]]
    if not clearly_worse_than_most(fewest):
        if all(enough):
            span = f"from {_pairs_text(fewest, total)} to {_pairs_text(most, total)}"
            return f"Going {span} gains nothing beyond the spread over seeds."
        return "The spread over seeds is too wide to show how many pairs are enough. List more `seeds`."
    for index, point in enumerate(points[:-1]):
        if all(enough[index:]):
            return f"{_comparison(point, most, metric, total)}."
    if clearly_worse_than_most(second_most):
        return f"More pairs still help: {_comparison(second_most, most, metric, total)}."
    return (
        f"{_pairs_text(most, total)} beat {_pairs_text(fewest, total)}, but the spread over seeds is too wide to show "
        f"whether {second_most.pairs} are enough. List more `seeds`."
    )


def _scores_alone(points: Sequence[Point], metric: str) -> str:
    """State the scores, and draw no conclusion."""
    scores = ", ".join(f"{point.mean:.3f} with {point.pairs} pairs" for point in points)
    shortest = min(point.steps for point in points)
    longest = max(point.steps for point in points)
    steps = str(longest) if shortest == longest else f"{shortest}–{longest}"
    return f"After {steps} steps, {find_metric(metric).title} is {scores}."


def _comparison(point: Point, most: Point, metric: str, total: int) -> str:
    """State how a point's mean score compares with that of the point with the most pairs."""
    few_pairs, most_pairs = _pairs_text(point, total), _pairs_text(most, total)
    if not lower_is_better(metric):
        return f"{few_pairs} give {share(point.mean, most.mean, metric):.0%} of the score of {most_pairs}"
    if most.mean == 0:
        return f"{few_pairs} leave an error of {point.mean:.3f}, and {most_pairs} none"
    return f"{few_pairs} give {point.mean / most.mean:.2f} times the error of {most_pairs}"


def _pairs_text(point: Point | Run, total: int | None = None) -> str:
    """State a number of pairs, and how it divides into training and validation."""
    training = f"all {point.training_pairs}" if point.training_pairs == total else str(point.training_pairs)
    if not point.val_pairs:
        return f"{training} pairs"
    return f"{point.training_pairs + point.val_pairs} pairs ({training} training + {point.val_pairs} validation)"


def _too_little_data(points: Sequence[Point]) -> str | None:
    """Say why there are too few seeds or test scenes for a conclusion. None if there are enough."""
    if any(point.diverged for point in points):
        return "some seeds diverged, and the scores are those of the rest. Try a lower `lr` or smaller λs."
    if min(len(point.scores) for point in points) < _MIN_REPEATS:
        return "one seed has no spread. List several under `seeds`."
    scenes = min(point.scenes for point in points)
    if scenes < _MIN_SCENES:
        return f"that takes {_MIN_SCENES} test scenes, and this route has {scenes}."
    return None


def _not_converged(points: Sequence[Point], metric: str, runs: Sequence[Run]) -> str | None:
    """Say why the trials' scores may be limited by their training, and not by their pairs. None if they converged."""
    most = points[-1]
    steps = max(point.steps for point in points)
    top_score = _best((score for point in points for score in point.scores), metric)
    if top_score == 0 and not lower_is_better(metric):
        return f"the trials have learned nothing. {_TRAIN_LONGER}"

    longer_runs = [run for run in runs if run.steps > steps and run.training_pairs <= most.training_pairs]
    better_runs = [run for run in longer_runs if share(run.score, top_score, metric) > 1]
    if better_runs:
        run = max(better_runs, key=lambda run: (run.same_model, share(run.score, top_score, metric)))
        advice = _TRAIN_LONGER if run.same_model else f"Sweep {run.name}, or raise `steps` in the sweep's `settings`."
        return (
            f"the run {run.name} beats them all, with {run.score:.3f} from {_pairs_text(run)} in {run.steps} steps. "
            f"{advice}"
        )

    measured = [(point.halfway, point.pairs) for point in points if point.halfway is not None]
    if measured:
        lowest_share, pairs = min(measured)
        if lowest_share < CONVERGED:
            return (
                f"the trials were still improving. With {pairs} pairs, they had {lowest_share:.0%} of their final "
                f"validation score halfway through their learning. {_TRAIN_LONGER}"
            )

    # A run that trained twice as long, and did no better, also shows convergence.
    confirmed = any(
        run.same_model and run.steps >= 2 * steps and run.training_pairs == most.training_pairs for run in longer_runs
    )
    if len(measured) < len(points) and not confirmed:
        return (
            f"nothing shows that the trials converged, since {find_metric(metric).title} was not measured on val early "
            f"in training. Add a run of this model with `pairs: {most.training_pairs}` and {2 * steps} steps or more."
        )
    return None
