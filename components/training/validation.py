"""Scores and pictures on the `val` split, and the choice of the metric that picks the best weights."""

from pathlib import Path
from typing import Any

import PIL.Image
import torch

from ..data.store import spread
from ..errors import UserError, unknown
from ..evaluation.grids import grid, showcase
from ..evaluation.sampling import sample_grid, sample_scores
from ..evaluation.scoring import Comparison, Scorer, Split
from ..evaluation.similarity import COMPARISONS, comparisons
from ..inference.translator import Translator
from ..models.base import Model

MAX_SCENES = 128


class Validation:
    def __init__(self, model: Model[Any, Any], shards: Path) -> None:
        self._split = Split(shards, "val", model.task.size)
        self._pairs = {
            f"{source}_to_{target}": spread(self._split.stored.having(source, target), MAX_SCENES)
            for source, target, _ in model.routes()
        }
        self._pairs |= {
            f"noise_to_{target}": scenes
            if len(scenes := self._split.stored.having(target, *filter(None, [given]))) > 1
            else []
            for target, _, _, given in model.samplers()
        }
        self.pairs = len({scene for scenes in self._pairs.values() for scene in scenes})
        self.metric = self._choose_metric(model)
        """What picks the best weights. If it is None, the last ones are kept."""
        self._comparisons: dict[str, Comparison] = {}

    def load_networks(self, device: torch.device) -> None:
        """Load whatever the metric takes."""
        self._comparisons = comparisons([self.metric.rpartition("/")[2]] if self.metric else [], device)

    def _choose_metric(self, model: Model[Any, Any]) -> str | None:
        targets = {f"{source}_to_{target}": model.task.modalities[target] for source, target, _ in model.routes()}
        # Labels and depth have one right answer, so their scores say more than a picture's.
        routes = sorted(targets, key=lambda route: targets[route].pictorial)
        drawn = [f"noise_to_{sampler.target}/swd" for sampler in model.samplers()]
        wanted = model.config.select or (f"{routes[0]}/{targets[routes[0]].headline}" if routes else drawn[0])
        if wanted == "last":
            return None
        known = [
            f"{route}/{name}"
            for route in routes
            for name in (*targets[route].metrics, *(COMPARISONS if targets[route].pictorial else ()))
        ] + drawn
        if not (matches := [metric for metric in known if wanted in (metric, metric.rpartition("/")[2])]):
            raise UserError(f"select: {unknown('metric', wanted, [*known, 'last'])}")
        return matches[0] if self._pairs[matches[0].rpartition("/")[0]] else None

    def scores(self, translator: Translator) -> dict[str, float]:
        """By `<route>/<metric>`."""
        scores: dict[str, float] = {}
        for route in translator.description.routes:
            selecting = self.metric is not None and self.metric.startswith(f"{route.name}/")
            scorer = Scorer(translator.description.modalities[route.target], self._comparisons if selecting else None)
            for batch in self._split.translate(translator, route, self._pairs[route.name]):
                assert batch.truth is not None
                scorer.add(batch.prediction, batch.truth)
            scores |= {f"{route.name}/{name}": v for name, v in scorer.scores().items() if isinstance(v, float)}
        for name, own in sample_scores(translator, self._split).items():
            scores |= {f"{name}/{key}": value for key, value in own.items()}
        return scores

    def pictures(self, translator: Translator) -> dict[str, PIL.Image.Image]:
        samplers = (sampler for sampler in translator.description.samplers if self._pairs[sampler.name])
        return {sampler.name: sample_grid(translator, sampler, self._split) for sampler in samplers} | {
            route.name: grid(translator, route, self._split, scenes)
            for route in translator.description.routes
            if (scenes := showcase(self._split, route))
        }
