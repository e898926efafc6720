"""Every metric of every route, on the test split."""

from collections.abc import Collection, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import PIL.Image
import torch
from torch import Tensor

from ..backbones.weights import DINOV2, INCEPTION, VGG16
from ..data.store import Store
from ..inference.description import SavedRoute
from ..inference.translator import Translator
from ..metrics.similarity import COMPARISONS, comparisons
from ..modalities import Scores
from .backbones import Backbones
from .grids import COLUMNS, grid, showcase
from .judge import MAX_REFERENCE_SCENES, Judge
from .realism import Realism
from .sampling import draws, reference, sample_grid, sample_scores
from .scoring import Scorer, lower_is_better
from .split import Split, Translated
from .tiles import by_scene, repeated_pixels, window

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

    `trained_against` names the pretrained weights that training used. A metric whose network was in the losses is
    flattered, and gets a `<metric>_trained_against` entry.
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
        if translator.description.modalities[sampler.target].is_image:
            for drawn in draws(translator, sampler, split, scenes):
                realism.add(_with_holes(drawn.samples, drawn.real), None)
        scores = cheap[sampler.name] | realism.scores() | {"scenes": len(by_scene(split.stored, scenes)), "pairs": 0}
        sheet = Sheet(sample_grid(translator, sampler, split), [""] * COLUMNS)
        evaluations[sampler.name] = Evaluation(scores, {"samples": sheet})
    for evaluation in evaluations.values():
        evaluation.scores.update(_trained_against_marks(evaluation.scores, trained_against))
    return evaluations


def _trained_against_marks(scores: Scores, weights: Collection[str]) -> Scores:
    """Every metric that uses a pretrained network names it under `<metric>_backbone`."""
    in_losses = set(weights) - {DINOV2}  # Models take DINOv2's features as input only, through a `Lens`.
    backbones = {key.removesuffix("_backbone"): name for key, name in scores.items() if key.endswith("_backbone")}
    return {f"{metric}_trained_against": True for metric, name in backbones.items() if name in in_losses}


def _with_holes(pictures: Tensor, real: Tensor) -> Tensor:
    """Generated pictures with the holes of real ones, so that FID and KID cannot tell the two apart by their holes."""
    return pictures.masked_fill(real.isnan(), torch.nan) if real.is_floating_point() else pictures


def _as_stored(store: Store, batch: Translated, tiles: list[int]) -> Iterator[tuple[Translated, Tensor | None]]:
    """The batch in images of the stored size, which the judge works at, with masks of their repeated pixels.

    `tiles` are the entries of the batch's first scene.
    """
    if len(tiles) == 1:
        yield batch, None
        return

    def cut(scene: Tensor, chunk: Sequence[int]) -> Tensor:
        return torch.cat([scene[..., *window(store, index)] for index in chunk])

    for chunk in store.chunks(tiles):
        truth = None if batch.truth is None else cut(batch.truth, chunk)
        part = Translated([tiles[0]] * len(chunk), cut(batch.source, chunk), cut(batch.prediction, chunk), truth)
        yield part, repeated_pixels(store, chunk)


def _evaluate_route(
    translator: Translator, route: SavedRoute, split: Split, judge: Judge, backbones: Backbones, costly: Collection[str]
) -> Evaluation:
    target, stored = translator.description.modalities[route.target], split.stored
    inputs, paired = stored.having(route.source), stored.having(route.source, route.target)
    scenes, pairs = by_scene(stored, inputs), by_scene(stored, paired)
    wanted = comparisons(costly if target.is_image and pairs else (), translator.device)
    scorer = Scorer(target, wanted, translator.device)
    realism = Realism(judge, backbones, stored.manifest, route.source, route.target, costly)
    real_images = cycle(stored.having(route.target))
    for batch in split.translate_scenes(translator, route, inputs if target.is_image else paired):
        if batch.truth is not None:
            scorer.add(batch.prediction, batch.truth, batch.scenes)
        for part, repeated in _as_stored(stored, batch, scenes[batch.scenes[0]]) if target.is_image else ():
            pictures, real = part.prediction, part.truth
            if real is None and (others := list(islice(real_images, len(pictures)))):
                real = stored.stack(others, route.target).to(pictures.device)
            realism.add(pictures if real is None else _with_holes(pictures, real), part.source, repeated)
    scores = scorer.scores() | realism.scores() | {"scenes": len(scenes), "pairs": len(pairs)}
    if "lpips" in scores:
        scores["lpips_backbone"] = VGG16

    shown = showcase(split, route)
    samples = grid(translator, route, split.translate(translator, route, shown))
    sheets = {"samples": Sheet(samples, [stored.entries[index].name for index in shown])}
    metric = target.headline
    each = {scene: own[metric] for scene, own in scorer.by_scene().items() if metric in own}
    if worst := sorted(each, key=each.__getitem__, reverse=lower_is_better(metric))[:_WORST]:
        batches = (batch for scene in worst for batch in split.translate_scenes(translator, route, pairs[scene]))
        captions = [f"{stored.entries[scene].scene} ({metric} {each[scene]:.3f})" for scene in worst]
        sheets["worst"] = Sheet(grid(translator, route, batches), captions)
    return Evaluation(scores, sheets)
