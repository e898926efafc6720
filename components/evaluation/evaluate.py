"""Compute every metric of every route and sampler on the test split."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import PIL.Image
import torch
from torch import Tensor

from ..backbones.evaluation import Backbones
from ..backbones.weights import JUDGE_BACKBONE
from ..data.store import Store
from ..inference.description import SavedRoute, SavedSampler
from ..inference.translator import Translator
from ..metrics.metric import PerImage
from ..metrics.table import METRICS, headline_among, load_comparisons, methods_of, paired_metrics
from ..modalities import Scores
from .grids import COLUMNS, grid, showcase
from .judge import MAX_REFERENCE_SCENES, Judge
from .realism import Realism
from .sample_scoring import sample_scores
from .sampling import draws, reference, sample_grid
from .scoring import Scorer
from .split import Split, Translated
from .tiles import by_scene, repeated_pixels, window

WEIGHTS = tuple(dict.fromkeys(metric.backbone for metric in METRICS if metric.backbone))
"""The names of the pretrained weights that evaluation needs."""
_WORST_SCENES = 4


class Sheet(NamedTuple):
    """A grid of images, and a caption for each of its columns."""

    picture: PIL.Image.Image
    captions: list[str]


class Evaluation(NamedTuple):
    """The result for one route or sampler."""

    scores: Scores
    sheets: dict[str, Sheet]
    """`samples`, and `worst` if there are test pairs."""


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
    """Evaluate each route and sampler on the test split, and return the results by name.

    A route whose source the split lacks is left out. A route without test pairs gets the metrics that need none.

    Args:
        costly: Which per-image metrics and feature distances to compute. Unset, all. The judge's come with KID.
        routes: Which routes to evaluate. Unset, all.
        trained_against: The pretrained weights that training used. A metric whose backbone was in the losses is
            biased in the model's favour, and gets a `<metric>_trained_against` entry.
    """
    split = Split(shards, "test", translator.description.size)
    if costly is None:
        costly = [metric.name for metric in METRICS]
    evaluator = _Evaluator(translator, split, judge, backbones, costly)

    evaluations = {}
    for route in translator.description.routes:
        if split.stored.having(*route.sources) and (routes is None or route.name in routes):
            evaluations[route.name] = evaluator.route(route)
    scores_by_sampler = sample_scores(translator, split)
    for sampler in translator.description.samplers:
        if sampler.name in scores_by_sampler:
            evaluations[sampler.name] = evaluator.sampler(sampler, scores_by_sampler[sampler.name])
    for evaluation in evaluations.values():
        evaluation.scores.update(_backbone_notes(evaluation.scores, trained_against))
    return evaluations


@dataclass
class _Evaluator:
    """Evaluates one translator's routes and samplers, one at a time."""

    translator: Translator
    split: Split
    judge: Judge
    backbones: Backbones
    costly: Collection[str]

    def _realism(self, source: str, target: str) -> Realism:
        return Realism(self.judge, self.backbones, self.split.stored.manifest, source, target, self.costly)

    def route(self, route: SavedRoute) -> Evaluation:
        """Translate the test scenes, and score the predictions."""
        translator, stored = self.translator, self.split.stored
        target = translator.description.modalities[route.target]
        inputs = stored.having(*route.sources)
        paired = stored.having(*route.sources, route.target)
        scenes, pairs = by_scene(stored, inputs), by_scene(stored, paired)

        per_image = [name for name in methods_of(target, PerImage) if name in self.costly] if pairs else []
        scorer = Scorer(target, load_comparisons(per_image, translator.device), translator.device)
        realism = self._realism(route.sources[0], route.target)
        real_entries = cycle(stored.having(route.target))
        # Only an image can be scored without its truth.
        for batch in self.split.translate_scenes(translator, route, inputs if target.is_image else paired):
            if batch.truth is not None:
                scorer.add(batch.prediction, batch.truth, batch.scenes)
            if target.is_image:
                for tiles, repeated in _in_stored_tiles(stored, batch, scenes[batch.scenes[0]]):
                    realism.add(_with_real_holes(tiles, stored, route.target, real_entries), tiles.source, repeated)
        scores = scorer.scores() | realism.scores() | {"scenes": len(scenes), "pairs": len(pairs)}

        sheets = {"samples": self._samples_sheet(route)}
        worst = self._worst_sheet(route, scorer.by_scene(), pairs)
        if worst:
            sheets["worst"] = worst
        return Evaluation(scores, sheets)

    def _samples_sheet(self, route: SavedRoute) -> Sheet:
        shown = showcase(self.split, route)
        picture = grid(self.translator, route, self.split.translate(self.translator, route, shown))
        return Sheet(picture, [self.split.stored.entries[index].name for index in shown])

    def _worst_sheet(
        self, route: SavedRoute, scene_scores: dict[int, Scores], pairs: dict[int, list[int]]
    ) -> Sheet | None:
        """Show the scenes that are worst by the target's headline metric. None if no scene has that metric."""
        translator, split = self.translator, self.split
        metric = headline_among(paired_metrics(translator.description.modalities[route.target]))
        score_of = {scene: scores[metric.name] for scene, scores in scene_scores.items() if metric.name in scores}
        if not score_of:
            return None
        worst = sorted(score_of, key=lambda scene: score_of[scene], reverse=metric.lower_is_better)[:_WORST_SCENES]
        batches = (batch for scene in worst for batch in split.translate_scenes(translator, route, pairs[scene]))
        captions = [f"{split.stored.entries[scene].scene} ({metric.name} {score_of[scene]:.3f})" for scene in worst]
        return Sheet(grid(translator, route, batches), captions)

    def sampler(self, sampler: SavedSampler, scores: Scores) -> Evaluation:
        """Add the feature distances and a grid to a sampler's `sample_scores`."""
        translator, split = self.translator, self.split
        entries = reference(split, sampler.target, sampler.condition, MAX_REFERENCE_SCENES)
        realism = self._realism("", sampler.target)
        if translator.description.modalities[sampler.target].is_image:
            for batch in draws(translator, sampler, split, entries):
                realism.add(_copy_holes(batch.samples, batch.real), None)
        scores = scores | realism.scores() | {"scenes": len(by_scene(split.stored, entries)), "pairs": 0}
        sheet = Sheet(sample_grid(translator, sampler, split), [""] * COLUMNS)
        return Evaluation(scores, {"samples": sheet})


def _backbone_notes(scores: Scores, trained_against: Collection[str]) -> Scores:
    """Name the backbone of each metric among these scores, and mark those that were also in the model's losses."""
    # Models may take this backbone's features as an input, but none computes a loss on them.
    in_losses = set(trained_against) - {JUDGE_BACKBONE}
    notes: Scores = {}
    for metric in METRICS:
        if metric.backbone and metric.name in scores:
            notes[metric.backbone_key] = metric.backbone
            if metric.backbone in in_losses:
                notes[metric.trained_against_key] = True
    return notes


def _copy_holes(generated: Tensor, real: Tensor) -> Tensor:
    """Give generated images the holes of real ones, so that FID and KID cannot tell the two apart by their holes."""
    return generated.masked_fill(real.isnan(), torch.nan) if real.is_floating_point() else generated


def _with_real_holes(batch: Translated, store: Store, target: str, real_entries: Iterator[int]) -> Tensor:
    """Return the predictions with the holes of their truth, or if they have none, of the next real images."""
    if batch.truth is not None:
        return _copy_holes(batch.prediction, batch.truth)
    entries = list(islice(real_entries, len(batch.prediction)))
    if not entries:
        return batch.prediction
    return _copy_holes(batch.prediction, store.stack(entries, target).to(batch.prediction.device))


def _in_stored_tiles(store: Store, batch: Translated, tiles: list[int]) -> Iterator[tuple[Translated, Tensor | None]]:
    """Cut a whole scene back into tiles of the stored size, at which the judge works. Other batches pass through.

    `tiles` are the entries of the batch's first scene. Each batch of tiles comes with its `repeated_pixels`.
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
