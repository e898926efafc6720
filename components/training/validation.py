"""Score a model on the `val` split, and choose the metric that selects each route's best weights.

Here a *metric* is named with its route or sampler, as `<route>/<name>`.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.store import Store, evenly_spaced
from ..errors import UserError, unknown
from ..evaluation.grids import grid, showcase
from ..evaluation.sample_scoring import sample_scores
from ..evaluation.sampling import reference, sample_grid
from ..evaluation.scoring import Scorer
from ..evaluation.split import Split
from ..evaluation.tiles import by_scene, disjoint
from ..inference.translator import Translator
from ..metrics.metric import Comparison, OnSamples
from ..metrics.table import find_metric, headline_among, load_comparisons, metrics_of, paired_metrics
from ..modalities import Modality
from ..models.base import Model

MAX_SCENES = 128
_SMALLEST_SIDE = 32
"""Images are not shrunk below this for per-image metrics."""


class _Budget(NamedTuple):
    """How much of the `val` split a route may score."""

    trained_per_scored: int
    """How many pixels are trained on for each pixel that is scored."""
    min_images: int


_BUDGET = _Budget(trained_per_scored=8, min_images=32)
_BUDGET_WITH_BACKBONE = _Budget(trained_per_scored=48, min_images=8)


class Criterion(NamedTuple):
    """Routes whose weights are kept from the same step, and the metric that selects it. None keeps the last step."""

    routes: tuple[str, ...]
    metric: str | None


def _route_of(metric: str) -> str:
    return metric.rpartition("/")[0]


def _name_of(metric: str) -> str:
    return metric.rpartition("/")[2]


def _choose_criteria(model: Model[Any, Any]) -> list[Criterion]:
    """Return criteria that cover every route and sampler, the main one first."""
    modalities = model.task.modalities
    targets = {f"{source}_to_{target}": modalities[target] for source, target, _ in model.requested_routes()}
    # Labels and depth go first. They have one right answer, so their scores say more than an image's.
    routes = sorted(targets, key=lambda route: targets[route].is_image)
    available = {route: paired_metrics(targets[route]) for route in routes}
    samplers = {f"noise_to_{sampler.target}": modalities[sampler.target] for sampler in model.samplers()}
    available |= {sampler: metrics_of(target, OnSamples) for sampler, target in samplers.items()}
    # Samplers share a latent space with each other and with their auto-encoder, so they must come from one step.
    groups = [tuple(available)] if samplers else [(route,) for route in routes]

    select = model.config.select
    if select == "last":
        return [Criterion(group, None) for group in groups]
    known = [f"{route}/{row.name}" for route, rows in available.items() for row in rows]
    selected = [metric for metric in known if select in (metric, _name_of(metric))]
    if select and not selected:
        raise UserError(f"select: {unknown('metric', select, [*known, 'last'])}")

    headlines = [f"{route}/{headline_among(rows).name}" for route, rows in available.items()]
    criteria = []
    for group in groups:
        metric = next(metric for metric in (*selected, *headlines) if _route_of(metric) in group)
        criteria.append(Criterion(group, metric))
    return sorted(criteria, key=lambda criterion: criterion.metric not in selected)


def _affordable_images(model: Model[Any, Any], stored_size: tuple[int, int], budget: _Budget) -> int:
    """Return how many stored images a route may score. It follows from the settings, so resuming stays exact."""
    config = model.config
    trained_pixels = model.steps * config.batch_size * math.prod(model.task.crop)
    cost_per_image = budget.trained_per_scored * config.validations * math.prod(stored_size)
    return min(max(trained_pixels // cost_per_image, budget.min_images), MAX_SCENES)


def _subsample(store: Store, indices: list[int], count: int) -> list[int]:
    """Choose at most `count` entries. If that is not all of them, no two overlap."""
    if len(indices) <= count:
        return indices
    return evenly_spaced(disjoint(store, indices), count)


def _whole_scenes(store: Store, indices: list[int], count: int) -> list[int]:
    """Choose at most `count` scenes, and return all their entries."""
    scenes = list(by_scene(store, indices).values())
    return [index for position in evenly_spaced(range(len(scenes)), count) for index in scenes[position]]


def _at_model_scale(compare: Comparison, model_size: tuple[int, int], stored_size: tuple[int, int]) -> Comparison:
    """Make a comparison run at the scale that the model works at, if that is less than the stored one."""

    def shrunk_side(side: int, axis: int) -> int:
        scaled = side * model_size[axis] // stored_size[axis]
        return min(side, max(scaled, _SMALLEST_SIDE))

    def shrink(images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        return F.adaptive_avg_pool2d(images, (shrunk_side(height, 0), shrunk_side(width, 1)))

    def compare_shrunk(modality: Modality, prediction: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        return compare(modality, shrink(prediction), shrink(truth), shrink(weights))

    return compare_shrunk


class Validation:
    """The validation of one run: which scenes it scores, and by which metrics it selects weights."""

    def __init__(self, model: Model[Any, Any], shards: Path) -> None:
        self._size = model.task.size
        self._split = Split(shards, "val", model.task.size)
        self._max_samples = max(model.config.val_scenes or MAX_SCENES, 2)
        criteria = _choose_criteria(model)
        self._entries = self._choose_entries(model, [metric for _, metric in criteria if metric])
        """The entries that each route and sampler is scored on."""
        self.criteria = [
            Criterion(routes, metric if metric and self._entries[_route_of(metric)] else None)
            for routes, metric in criteria
        ]
        """The main one comes first. A route with nothing to be scored on keeps its last weights."""
        if model.config.select is None:
            self.criteria.sort(key=lambda criterion: criterion.metric is None)
        self.metric = self.criteria[0].metric
        """The main route's metric, by which a sweep compares runs. If it is None, that route keeps its last weights."""
        self._selecting = [metric for _, metric in self.criteria if metric]
        """The metrics that select weights."""

        selecting_entries = [index for metric in self._selecting for index in self._entries[_route_of(metric)]]
        self.pairs = len(by_scene(self._split.stored, selecting_entries))
        """The number of distinct scenes whose scores select weights."""
        backbones = [find_metric(metric).backbone for metric in self._selecting]
        self.weights: list[str] = sorted({backbone for backbone in backbones if backbone})
        """The names of the pretrained weights that validation needs."""
        self._comparisons: dict[str, Comparison] = {}

    def _choose_entries(self, model: Model[Any, Any], metrics: list[str]) -> dict[str, list[int]]:
        """Choose the entries of each route and sampler, given the metrics that would select weights."""
        stored = self._split.stored
        pairs = {
            f"{source}_to_{target}": stored.having(source, target) for source, target, _ in model.requested_routes()
        }
        routes_with_backbone = {_route_of(metric) for metric in metrics if find_metric(metric).backbone}
        budgets = {route: _BUDGET_WITH_BACKBONE if route in routes_with_backbone else _BUDGET for route in pairs}
        counts = {route: _affordable_images(model, stored.size, budget) for route, budget in budgets.items()}

        entries = {}
        for route, indices in pairs.items():
            if model.config.val_scenes:
                entries[route] = _whole_scenes(stored, indices, model.config.val_scenes)
            else:
                # A smaller subset is part of the largest, so that the routes together use few validation pairs.
                largest = _subsample(stored, indices, max(counts.values()))
                entries[route] = _subsample(stored, largest, counts[route])
        for sampler in model.samplers():
            real = reference(self._split, sampler.target, sampler.condition, self._max_samples)
            entries[f"noise_to_{sampler.target}"] = real if len(real) > 1 else []
        return entries

    def load_networks(self, device: torch.device) -> None:
        """Load the per-image metrics that select weights, with their backbones."""
        comparisons = load_comparisons([_name_of(metric) for metric in self._selecting], device)
        stored_size = self._split.stored.size
        self._comparisons = {
            name: _at_model_scale(compare, self._size, stored_size) for name, compare in comparisons.items()
        }

    def scores(self, translator: Translator) -> dict[str, float]:
        """Return the scores by `<route>/<name>`. Per-image metrics are computed only where they select weights."""
        scores_by_route = {}
        for route in translator.description.routes:
            comparisons = {
                name: compare
                for name, compare in self._comparisons.items()
                if f"{route.name}/{name}" in self._selecting
            }
            scorer = Scorer(translator.description.modalities[route.target], comparisons, translator.device)
            for batch in self._split.translate_scenes(translator, route, self._entries[route.name]):
                assert batch.truth is not None
                scorer.add(batch.prediction, batch.truth, batch.scenes)
            scores_by_route[route.name] = scorer.scores()
        scores_by_route |= sample_scores(translator, self._split, self._max_samples)
        return {
            f"{route}/{name}": score
            for route, scores in scores_by_route.items()
            for name, score in scores.items()
            if isinstance(score, float)  # Scores by class are not logged.
        }

    def pictures(self, translator: Translator) -> dict[str, PIL.Image.Image]:
        """Return a grid of results for each sampler and route that has something to show."""
        grids = {}
        for sampler in translator.description.samplers:
            if self._entries[sampler.name]:
                grids[sampler.name] = sample_grid(translator, sampler, self._split)
        for route in translator.description.routes:
            shown = showcase(self._split, route)
            if shown:
                grids[route.name] = grid(translator, route, self._split.translate(translator, route, shown))
        return grids
