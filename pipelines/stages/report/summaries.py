"""Read facts from the summaries that `evaluate` and `sweep` write."""

from collections.abc import Mapping, Sequence
from typing import Any

from ....components.metrics.metric import Metric, OnSamples
from ....components.metrics.table import METRICS

Summary = Mapping[str, Any]


def last_step(summary: Summary) -> int:
    """Return how many steps an evaluated run took. With `patience`, that can be fewer than its settings say."""
    step, _ = summary["history"][-1]
    return int(step)


def trained_against(scores: Mapping[str, Any], metric: Metric) -> bool:
    """Return whether the model's losses used this metric's backbone, which biases the score in its favour."""
    return bool(scores.get(metric.trained_against_key))


def is_fair(scores: Mapping[str, Any], metric: Metric) -> bool:
    """Return whether a route's scores have this metric, without that bias."""
    return metric.name in scores and not trained_against(scores, metric)


def is_sampler(scores: Mapping[str, Any]) -> bool:
    """Return whether these are the scores of a sampler, which generates from noise, and not of a route."""
    return any(isinstance(metric.method, OnSamples) and metric.name in scores for metric in METRICS)


def headline(runs_scores: Sequence[Mapping[str, Any]]) -> Metric | None:
    """Return the first headline metric that is fair in all of these scores of one route."""
    for metric in METRICS:
        if metric.headline and all(is_fair(scores, metric) for scores in runs_scores):
            return metric
    return None
