"""Scores and pictures on the `val` split, and the choice of the metrics that pick each route's best weights."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image
import torch
import torch.nn.functional as F
from torch import Tensor

from ..backbones.weights import VGG16
from ..data.store import Store, evenly_spaced
from ..errors import UserError, unknown
from ..evaluation.grids import grid, showcase
from ..evaluation.sampling import reference, sample_grid, sample_scores
from ..evaluation.scoring import Comparison, Scorer
from ..evaluation.split import Split
from ..evaluation.tiles import by_scene, disjoint
from ..inference.translator import Translator
from ..metrics.similarity import COMPARISONS, comparisons
from ..modalities import Modality
from ..models.base import Model

MAX_SCENES, _SMALLEST_SIDE = 128, 32
_PLAIN, _LPIPS = (8, 32), (48, 8)
"""How many pixels are trained on for each that a route scores, and the fewest images that it scores."""


class Criterion(NamedTuple):
    """Routes whose weights are kept from one step, and the `<route>/<metric>` that picks it. None keeps the last."""

    routes: tuple[str, ...]
    metric: str | None


def _route_of(metric: str) -> str:
    return metric.rpartition("/")[0]


def _choose_criteria(model: Model[Any, Any]) -> list[Criterion]:
    """A criterion for each route, the main one first."""
    targets = {f"{source}_to_{target}": model.task.modalities[target] for source, target, _ in model.routes()}
    # Labels and depth have one right answer, so their scores say more than a picture's.
    routes = sorted(targets, key=lambda route: targets[route].is_image)
    samplers = [f"noise_to_{sampler.target}" for sampler in model.samplers()]
    # Samplers share a latent space with each other and with their auto-encoder, so they must come from one step.
    groups = [(*routes, *samplers)] if samplers else [(route,) for route in routes]
    if (wanted := model.config.select) == "last":
        return [Criterion(group, None) for group in groups]

    drawn = [f"{sampler}/swd" for sampler in samplers]
    headlines = [f"{route}/{targets[route].headline}" for route in routes] + drawn
    known = [
        f"{route}/{name}"
        for route in routes
        for name in (*targets[route].metrics, *(COMPARISONS if targets[route].is_image else ()))
    ] + drawn
    selected = [metric for metric in known if wanted in (metric, metric.rpartition("/")[2])]
    if wanted and not selected:
        raise UserError(f"select: {unknown('metric', wanted, [*known, 'last'])}")
    criteria = [
        Criterion(group, next(metric for metric in selected + headlines if _route_of(metric) in group))
        for group in groups
    ]
    return sorted(criteria, key=lambda criterion: criterion.metric not in selected)


def _affordable(model: Model[Any, Any], stored: tuple[int, int], lpips: bool) -> int:
    """How many stored images a route may score. It follows from the settings, so resuming stays exact."""
    config, (ratio, fewest) = model.config, _LPIPS if lpips else _PLAIN
    trained = model.steps * config.batch_size * math.prod(model.task.crop)
    return min(max(trained // (ratio * config.validations * math.prod(stored)), fewest), MAX_SCENES)


def _sample(store: Store, indices: list[int], count: int) -> list[int]:
    """At most `count` entries. If that is not all of them, no two overlap."""
    return indices if len(indices) <= count else evenly_spaced(disjoint(store, indices), count)


def _whole_scenes(store: Store, indices: list[int], count: int) -> list[int]:
    """The entries of at most `count` scenes."""
    scenes = list(by_scene(store, indices).values())
    return [index for position in evenly_spaced(range(len(scenes)), count) for index in scenes[position]]


def _at_model_scale(compare: Comparison, size: tuple[int, int], stored: tuple[int, int]) -> Comparison:
    """The comparison at the scale that the model works at, if that is less than the stored one."""

    def shrunk(images: Tensor) -> Tensor:
        sides = zip(images.shape[2:], size, stored, strict=True)
        height, width = (min(side, max(side * new // old, _SMALLEST_SIDE)) for side, new, old in sides)
        return F.adaptive_avg_pool2d(images, (height, width))

    def compare_shrunk(modality: Modality, prediction: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        return compare(modality, shrunk(prediction), shrunk(truth), shrunk(weights))

    return compare_shrunk


class Validation:
    def __init__(self, model: Model[Any, Any], shards: Path) -> None:
        self._size, self._split = model.task.size, Split(shards, "val", model.task.size)
        self._draws = max(model.config.val_scenes or MAX_SCENES, 2)
        criteria = _choose_criteria(model)
        self._entries = self._choose_entries(model, [metric for _, metric in criteria if metric])
        """What each route and sampler is scored on."""
        self.criteria = [
            Criterion(routes, metric if metric and self._entries[_route_of(metric)] else None)
            for routes, metric in criteria
        ]
        """The main one comes first. A route with nothing to be scored on keeps its last weights."""
        if model.config.select is None:
            self.criteria.sort(key=lambda criterion: criterion.metric is None)
        self.metric = self.criteria[0].metric
        """The main route's metric, by which a sweep compares runs. If it is None, that route keeps its last weights."""
        self._metrics = [metric for _, metric in self.criteria if metric]
        selecting = (index for metric in self._metrics for index in self._entries[_route_of(metric)])
        self.pairs = len(by_scene(self._split.stored, selecting))
        """The number of distinct scenes whose scores pick weights."""
        self.weights: list[str] = [VGG16] if any(metric.endswith("/lpips") for metric in self._metrics) else []
        """The names of the pretrained weights that validation needs."""
        self._comparisons: dict[str, Comparison] = {}

    def _choose_entries(self, model: Model[Any, Any], metrics: list[str]) -> dict[str, list[int]]:
        stored = self._split.stored
        entries = {f"{source}_to_{target}": stored.having(source, target) for source, target, _ in model.routes()}
        counts = {route: _affordable(model, stored.size, f"{route}/lpips" in metrics) for route in entries}
        for route, pairs in entries.items():
            if model.config.val_scenes:
                entries[route] = _whole_scenes(stored, pairs, model.config.val_scenes)
            else:
                # A smaller sample is part of the largest, so that the routes together use few validation pairs.
                entries[route] = _sample(stored, _sample(stored, pairs, max(counts.values())), counts[route])
        for sampler in model.samplers():
            real = reference(self._split, sampler.target, sampler.condition, self._draws)
            entries[f"noise_to_{sampler.target}"] = real if len(real) > 1 else []
        return entries

    def load_networks(self, device: torch.device) -> None:
        """Load whatever the metrics take."""
        found = comparisons([metric.rpartition("/")[2] for metric in self._metrics], device)
        stored = self._split.stored.size
        self._comparisons = {name: _at_model_scale(compare, self._size, stored) for name, compare in found.items()}

    def scores(self, translator: Translator) -> dict[str, float]:
        """By `<route>/<metric>`. SSIM and LPIPS are computed only where they pick weights."""
        scores: dict[str, float] = {}
        for route in translator.description.routes:
            needed = {name: c for name, c in self._comparisons.items() if f"{route.name}/{name}" in self._metrics}
            scorer = Scorer(translator.description.modalities[route.target], needed, translator.device)
            for batch in self._split.translate_scenes(translator, route, self._entries[route.name]):
                assert batch.truth is not None
                scorer.add(batch.prediction, batch.truth, batch.scenes)
            scores |= {f"{route.name}/{name}": v for name, v in scorer.scores().items() if isinstance(v, float)}
        for name, own in sample_scores(translator, self._split, self._draws).items():
            scores |= {f"{name}/{key}": value for key, value in own.items()}
        return scores

    def pictures(self, translator: Translator) -> dict[str, PIL.Image.Image]:
        samplers = (sampler for sampler in translator.description.samplers if self._entries[sampler.name])
        return {sampler.name: sample_grid(translator, sampler, self._split) for sampler in samplers} | {
            route.name: grid(translator, route, self._split.translate(translator, route, shown))
            for route in translator.description.routes
            if (shown := showcase(self._split, route))
        }
