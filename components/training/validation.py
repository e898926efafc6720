"""Scores and pictures on the `val` split, and the choice of the metric that picks the best weights."""

import math
from pathlib import Path
from typing import Any

import PIL.Image
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.store import spread
from ..errors import UserError, unknown
from ..evaluation.grids import grid, showcase
from ..evaluation.sampling import reference, sample_grid, sample_scores
from ..evaluation.scoring import Comparison, Scorer, Split
from ..evaluation.similarity import COMPARISONS, comparisons
from ..inference.translator import Translator
from ..models.base import Model
from ..networks.weights import VGG16

MAX_SCENES, _SMALLEST_SIDE = 128, 32
_PLAIN, _LPIPS = (8, 32), (48, 8)
"""How many pixels are trained on for each that is scored, and the fewest scenes."""


def _scene_count(model: Model[Any, Any], stored: tuple[int, int], metric: str) -> int:
    """Few enough to take a small part of training's time. It follows from the settings, so resuming stays exact."""
    config, (ratio, fewest) = model.config, _LPIPS if metric.endswith("/lpips") else _PLAIN
    trained = model.steps * config.batch_size * math.prod(model.task.crop)
    affordable = trained // (ratio * config.validations * math.prod(stored))
    return config.val_scenes or min(max(affordable, fewest), MAX_SCENES)


def _at_most(size: tuple[int, int], compare: Comparison) -> Comparison:
    """The comparison at the size that the model works at, if that is less than the stored one."""

    def shrunk(images: Tensor) -> Tensor:
        height, width = map(min, (max(side, _SMALLEST_SIDE) for side in size), images.shape[2:])
        return F.adaptive_avg_pool2d(images, (height, width))

    return lambda modality, prediction, truth: compare(modality, shrunk(prediction), shrunk(truth))


class Validation:
    def __init__(self, model: Model[Any, Any], shards: Path) -> None:
        self._size, self._split = model.task.size, Split(shards, "val", model.task.size)
        stored = self._split.stored
        self._pairs = {f"{source}_to_{target}": stored.having(source, target) for source, target, _ in model.routes()}
        for sampler in model.samplers():
            scenes = reference(self._split, sampler.target, sampler.condition, MAX_SCENES)
            self._pairs[f"noise_to_{sampler.target}"] = scenes if len(scenes) > 1 else []
        self.metric = self._choose_metric(model)
        """What picks the best weights. If it is None, the last ones are kept."""
        self.weights: list[str] = [VGG16] if (self.metric or "").endswith("/lpips") else []
        """The names of the pretrained weights that validation needs."""
        count = _scene_count(model, stored.size, self.metric or "")
        for source, target, _ in model.routes():
            self._pairs[f"{source}_to_{target}"] = spread(self._pairs[f"{source}_to_{target}"], count)
        self.pairs = len({scene for scenes in self._pairs.values() for scene in scenes})
        self._comparisons: dict[str, Comparison] = {}

    def load_networks(self, device: torch.device) -> None:
        """Load whatever the metric takes."""
        found = comparisons([self.metric.rpartition("/")[2]] if self.metric else [], device)
        self._comparisons = {name: _at_most(self._size, compare) for name, compare in found.items()}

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
        for name, own in sample_scores(translator, self._split, MAX_SCENES).items():
            scores |= {f"{name}/{key}": value for key, value in own.items()}
        return scores

    def pictures(self, translator: Translator) -> dict[str, PIL.Image.Image]:
        samplers = (sampler for sampler in translator.description.samplers if self._pairs[sampler.name])
        return {sampler.name: sample_grid(translator, sampler, self._split) for sampler in samplers} | {
            route.name: grid(translator, route, self._split, scenes)
            for route in translator.description.routes
            if (scenes := showcase(self._split, route))
        }
