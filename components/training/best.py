"""The best weights of each route so far."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import nn

from ..backbones.pretrained import non_frozen_tensors
from ..evaluation.scoring import lower_is_better
from ..inference.translator import Translator
from .validation import Criterion


class Kept(NamedTuple):
    """The step that a route's weights are from, and their validation score if a metric picked them."""

    step: int | None = None
    score: float | None = None


class BestWeights:
    """A translator whose routes may each be from a different step.

    Each criterion's routes get a copy of their own of any part that they share with other routes.
    """

    def __init__(self, current: Translator, criteria: list[Criterion]) -> None:
        self._criteria = criteria
        copies: dict[str, nn.Module] = {}
        for criterion in criteria:
            copies |= copy.deepcopy({route: current.networks[route] for route in criterion.routes})
        self.translator = Translator(current.description, {route: copies[route] for route in current.networks})
        self.kept = dict.fromkeys(current.networks, Kept())

    def update(self, current: Translator, scores: Mapping[str, float], step: int) -> None:
        """Take the weights of the routes that are at least as good as before, and of those that have no score."""
        for routes, metric in self._criteria:
            score, best = scores.get(metric or ""), self.kept[routes[0]].score
            sign = -1 if lower_is_better(metric or "") else 1
            if score is not None and best is not None and not sign * score >= sign * best:
                continue
            for route in routes:
                weights = non_frozen_tensors(current.networks[route])
                for name, tensor in non_frozen_tensors(self.translator.networks[route]).items():
                    tensor.copy_(weights[name])
                self.kept[route] = Kept(step, score)

    def set_scores(self, scores: Mapping[str, float]) -> None:
        """Record new validation scores for the weights that are kept."""
        for routes, metric in self._criteria:
            for route in routes:
                self.kept[route] = self.kept[route]._replace(score=scores.get(metric or ""))

    @property
    def last_improvement(self) -> int | None:
        """The latest step at which any route reached its best score. None if no metric picks weights."""
        return max((step or 0 for step, score in self.kept.values() if score is not None), default=None)

    def summary(self) -> dict[str, dict[str, Any]]:
        """For each route: the metric that picked its weights (None if they are the last), their step and score."""
        summary = {}
        for routes, metric in self._criteria:
            for route in routes:
                step, score = self.kept[route]
                summary[route] = {"select": None if score is None else metric, "best_step": step, "best_score": score}
        return summary
