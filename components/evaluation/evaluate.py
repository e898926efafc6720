"""Every metric of every route, on the test split."""

from pathlib import Path
from typing import NamedTuple

import PIL.Image
import torch
from torch import Tensor

from ..data.store import spread
from ..inference.translator import SavedRoute, Translator
from ..modalities import Scores
from ..networks.weights import DINOV2, INCEPTION, VGG16
from .backbones import Backbones
from .distributions import frechet_distance, kernel_distance
from .grids import grid, showcase
from .judge import MAX_REFERENCE_SCENES, Judge, head_key
from .scoring import Scorer, Split, Translated, lower_is_better
from .similarity import COMPARISONS, comparisons

WEIGHTS = (DINOV2, INCEPTION, VGG16)
"""The pretrained weights that scoring pictures takes."""
_WORST = 4


class Sheet(NamedTuple):
    """A grid, and what to write under each of its columns."""

    picture: PIL.Image.Image
    captions: list[str]


class Evaluation(NamedTuple):
    scores: Scores
    sheets: dict[str, Sheet]


class Realism:
    """Gathers the metrics of generated pictures that need no truth: FID, KID and the judge's."""

    def __init__(self, judge: Judge, backbones: Backbones, split: Split, route: SavedRoute) -> None:
        self._judge, self._backbones, self._route = judge, backbones, route
        modalities = split.stored.manifest.modalities
        self._image, self._size = modalities[route.target], split.stored.size
        self._head = head_key(route.target, route.source)
        self._judged = Scorer(modalities[route.source])
        self._fid: list[Tensor] = []
        self._kid: list[Tensor] = []

    def add(self, batch: Translated) -> None:
        rgb = self._image.rgb(self._image.encode(batch.prediction))
        token, patches = self._backbones.dino(rgb)
        self._kid += token.cpu()
        self._fid += self._backbones.inception(rgb).cpu()
        if self._head in self._judge.tensors:
            seen = self._judge.segment(self._route.target, self._route.source, patches, self._size)
            self._judged.add(seen, batch.source)

    def scores(self) -> Scores:
        scores: Scores = {}
        real_fid, real_kid = (self._judge.tensors.get(f"{self._route.target}/{name}") for name in ("fid", "kid"))
        if real_fid is not None and real_kid is not None and min(len(real_fid), len(self._fid)) > 1:
            kept = spread(range(len(self._fid)), MAX_REFERENCE_SCENES)
            scores |= {
                "fid": frechet_distance(torch.stack(self._fid)[kept], real_fid),
                "fid_backbone": INCEPTION,
                "kid": kernel_distance(torch.stack(self._kid)[kept], real_kid),
                "kid_backbone": DINOV2,
            }
        if judged := self._judged.scores():
            real = self._judge.real_scores[self._head]
            for name in ("miou", "pixel_accuracy", "class_accuracy"):
                scores |= {f"judge_{name}": judged[name]} | ({f"judge_real_{name}": real[name]} if name in real else {})
            scores["judge_backbone"] = DINOV2
        return scores


def evaluate(translator: Translator, shards: Path, judge: Judge, backbones: Backbones) -> dict[str, Evaluation]:
    """Routes whose source the split lacks are left out. Without pairs, a route gets the metrics that need none."""
    split = Split(shards, "test", translator.description.size)
    return {
        route.name: _evaluate_route(translator, route, split, judge, backbones)
        for route in translator.description.routes
        if split.stored.having(route.source)
    }


def _evaluate_route(
    translator: Translator, route: SavedRoute, split: Split, judge: Judge, backbones: Backbones
) -> Evaluation:
    target = translator.description.modalities[route.target]
    scenes, pairs = split.stored.having(route.source), split.stored.having(route.source, route.target)
    scorer = Scorer(target, comparisons(COMPARISONS if target.pictorial and pairs else (), translator.device))
    realism = Realism(judge, backbones, split, route)
    for batch in split.translate(translator, route, scenes if target.pictorial else pairs):
        if batch.truth is not None:
            scorer.add(batch.prediction, batch.truth)
        if target.pictorial:
            realism.add(batch)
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
