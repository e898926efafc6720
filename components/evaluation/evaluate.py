"""Every metric of every route, on the test split."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import PIL.Image

from ..inference.description import SavedRoute
from ..inference.translator import Translator
from ..modalities import Scores
from ..networks.weights import DINOV2, INCEPTION, VGG16
from .backbones import Backbones
from .grids import COLUMNS, grid, showcase
from .judge import MAX_REFERENCE_SCENES, Judge
from .realism import Realism
from .sampling import draws, reference, sample_grid, sample_scores
from .scoring import Scorer, Split, lower_is_better
from .similarity import COMPARISONS, comparisons

WEIGHTS = (DINOV2, INCEPTION, VGG16)
"""The pretrained weights that scoring pictures takes."""
COSTLY = (*COMPARISONS, "fid", "kid")
"""The metrics of pictures that may be left out. The judge's come with KID."""
_WORST = 4


class Sheet(NamedTuple):
    """A grid, and what to write under each of its columns."""

    picture: PIL.Image.Image
    captions: list[str]


class Evaluation(NamedTuple):
    scores: Scores
    sheets: dict[str, Sheet]


def evaluate(
    translator: Translator,
    shards: Path,
    judge: Judge,
    backbones: Backbones,
    costly: Collection[str] | None = None,
    routes: Collection[str] | None = None,
    *,
    trained_against: Collection[str] = (),
) -> dict[str, Evaluation]:
    """Routes whose source the split lacks are left out. Without pairs, a route gets the metrics that need none.

    `trained_against` names the pretrained weights in the model's losses. A metric that uses one of them is flattered,
    and gets a `<metric>_trained_against` entry.
    """
    split = Split(shards, "test", translator.description.size)
    costly = COSTLY if costly is None else costly
    evaluations = {
        route.name: _evaluate_route(translator, route, split, judge, backbones, costly)
        for route in translator.description.routes
        if split.stored.having(route.source) and (routes is None or route.name in routes)
    }
    cheap = sample_scores(translator, split)
    for sampler in (sampler for sampler in translator.description.samplers if sampler.name in cheap):
        scenes = reference(split, sampler.target, sampler.condition, MAX_REFERENCE_SCENES)
        realism = Realism(judge, backbones, split.stored.manifest, "", sampler.target, costly)
        if translator.description.modalities[sampler.target].pictorial:
            for drawn in draws(translator, sampler, split, scenes):
                realism.add(drawn.samples, None)
        scores = cheap[sampler.name] | realism.scores() | {"scenes": len(scenes), "pairs": 0}
        sheet = Sheet(sample_grid(translator, sampler, split), [""] * COLUMNS)
        evaluations[sampler.name] = Evaluation(scores, {"samples": sheet})
    for evaluation in evaluations.values():
        evaluation.scores.update(_trained_against_marks(evaluation.scores, trained_against))
    return evaluations


def _trained_against_marks(scores: Scores, weights: Collection[str]) -> Scores:
    """Every metric that uses a pretrained network names it under `<metric>_backbone`."""
    backbones = {key.removesuffix("_backbone"): name for key, name in scores.items() if key.endswith("_backbone")}
    return {f"{metric}_trained_against": True for metric, name in backbones.items() if name in weights}


def _evaluate_route(
    translator: Translator, route: SavedRoute, split: Split, judge: Judge, backbones: Backbones, costly: Collection[str]
) -> Evaluation:
    target = translator.description.modalities[route.target]
    scenes, pairs = split.stored.having(route.source), split.stored.having(route.source, route.target)
    scorer = Scorer(target, comparisons(costly if target.pictorial and pairs else (), translator.device))
    realism = Realism(judge, backbones, split.stored.manifest, route.source, route.target, costly)
    for batch in split.translate(translator, route, scenes if target.pictorial else pairs):
        if batch.truth is not None:
            scorer.add(batch.prediction, batch.truth)
        if target.pictorial:
            realism.add(batch.prediction, batch.source)
    scores = scorer.scores() | realism.scores() | {"scenes": len(scenes), "pairs": len(pairs)}
    if "lpips" in scores:
        scores["lpips_backbone"] = VGG16

    def sheet(captions: dict[int, str]) -> Sheet:
        return Sheet(grid(translator, route, split, list(captions)), list(captions.values()))

    names, metric = [entry.name for entry in split.stored.entries], target.headline
    sheets = {"samples": sheet({i: names[i] for i in showcase(split, route)})}
    each = {i: own[metric] for i, own in zip(pairs, scorer.by_scene(), strict=True) if metric in own}
    if worst := sorted(each, key=each.__getitem__, reverse=lower_is_better(metric))[:_WORST]:
        sheets["worst"] = sheet({i: f"{names[i]} ({metric} {each[i]:.3f})" for i in worst})
    return Evaluation(scores, sheets)
