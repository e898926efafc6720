"""Keep the weights with the best validation score so far, for each route."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import nn

from ..backbones.pretrained import non_frozen_tensors
from ..inference.translator import Translator
from ..metrics.table import lower_is_better
from .validation import Criterion


class BestStep(NamedTuple):
    """The step that a route's weights are from, and their validation score if a metric picked them."""

    step: int | None = None
    score: float | None = None


class BestWeights:
    """A translator whose routes may each be from a different step.

    Routes under one criterion are updated together. They get their own copy of any module that they share with the
    routes of another criterion.
    """

    def __init__(self, current: Translator, criteria: list[Criterion]) -> None:
        self._criteria = criteria
        copies: dict[str, nn.Module] = {}
        for criterion in criteria:
            copies |= copy.deepcopy({route: current.networks[route] for route in criterion.routes})
        self.translator = Translator(current.description, {route: copies[route] for route in current.networks})
        self.best_steps = dict.fromkeys(current.networks, BestStep())

    def update(self, current: Translator, scores: Mapping[str, float], step: int) -> None:
        """Copy the weights of each route that scores at least as well as its best so far, or that has no score."""
        for routes, metric in self._criteria:
            score = scores.get(metric) if metric else None
            best_score = self.best_steps[routes[0]].score
            if metric and not _is_at_least_as_good(metric, score, best_score):
                continue
            for route in routes:
                weights = non_frozen_tensors(current.networks[route])
                for name, tensor in non_frozen_tensors(self.translator.networks[route]).items():
                    tensor.copy_(weights[name])
                self.best_steps[route] = BestStep(step, score)

    def set_scores(self, scores: Mapping[str, float]) -> None:
        """Record new validation scores for the weights that are kept."""
        for routes, metric in self._criteria:
            score = scores.get(metric) if metric else None
            for route in routes:
                self.best_steps[route] = self.best_steps[route]._replace(score=score)

    @property
    def last_improvement(self) -> int | None:
        """The latest step at which any route reached its best score. None if no metric picks weights."""
        return max((step or 0 for step, score in self.best_steps.values() if score is not None), default=None)

    def summary(self) -> dict[str, dict[str, Any]]:
        """Return, by route, the metric that picked its weights (None if they are the last), their step and score."""
        summary = {}
        for routes, metric in self._criteria:
            for route in routes:
                step, score = self.best_steps[route]
                summary[route] = {"select": None if score is None else metric, "best_step": step, "best_score": score}
        return summary


def _is_at_least_as_good(metric: str, score: float | None, best_score: float | None) -> bool:
    """Compare two scores in the metric's direction. If either is missing, the newer weights win."""
    if score is None or best_score is None:
        return True
    return score <= best_score if lower_is_better(metric) else score >= best_score
