"""The metrics of generated images that need no ground truth: feature distances such as FID, and the judge's."""

from collections.abc import Collection

import torch
from torch import Tensor

from ..backbones.evaluation import Backbones
from ..data.shards import Manifest
from ..data.store import evenly_spaced
from ..metrics.metric import ByJudge, OnFeatures
from ..metrics.table import find_metric, methods_of, pooled_scores
from ..modalities import Scores
from .judge import MAX_REFERENCE_SCENES, Judge, features_key, head_key, judged_labels, usable_for_features


class Realism:
    """Accumulates the features and the judge's counts of one route's generated images."""

    def __init__(
        self, judge: Judge, backbones: Backbones, manifest: Manifest, source: str, target: str, wanted: Collection[str]
    ) -> None:
        """`wanted` names the feature distances to compute. The judge's scores come with KID, whose pass they share."""
        self._judge = judge
        self._backbones = backbones
        self._manifest = manifest
        self._source = source
        self._target = target
        self._image = manifest.modalities[target]
        self._head = head_key(target, source)
        self._distances = {
            name: method for name, method in methods_of(self._image, OnFeatures).items() if name in wanted
        }
        self._features: dict[str, list[Tensor]] = {method.features: [] for method in self._distances.values()}
        """A vector for each image, in each set of features that is needed."""
        self._tallies: list[Tensor] = []

    def add(self, images: Tensor, sources: Tensor | None, repeated: Tensor | None = None) -> None:
        """Add generated images and their inputs, as values (N, C, H, W) at the stored size.

        `repeated` (N, 1, H, W) masks the pixels that earlier tiles also had.
        """
        images = images.cpu()
        if repeated is None:
            repeated = torch.zeros_like(images[:, :1], dtype=torch.bool)
        rgb = self._image.rgb(self._image.encode(images))
        usable = usable_for_features(images, repeated)
        if "fid" in self._features and usable.any():
            self._features["fid"].extend(self._backbones.pooled(rgb[usable]).cpu())
        if "kid" in self._features:
            class_token, patch_tokens = self._backbones.tokens(rgb)
            self._features["kid"].extend(class_token.cpu()[usable])
            if self._head in self._judge.tensors and sources is not None:
                segmented = self._judge.segment(self._target, self._source, patch_tokens, self._manifest.size).cpu()
                truth = judged_labels(sources.cpu(), images, repeated)
                self._tallies.extend(self._manifest.modalities[self._source].scene_sums(segmented, truth))

    def scores(self) -> Scores:
        """Return the scores of all the images that were added."""
        return self._distance_scores() | self._judge_scores()

    def _distance_scores(self) -> Scores:
        scores: Scores = {}
        for name, method in self._distances.items():
            generated = self._features[method.features]
            real = self._judge.tensors.get(features_key(self._target, method.features))
            if real is not None and min(len(real), len(generated)) > 1:
                kept = evenly_spaced(range(len(generated)), MAX_REFERENCE_SCENES)
                scores[name] = method.distance(torch.stack(generated)[kept], real)
        return scores

    def _judge_scores(self) -> Scores:
        """Return the judge's scores on the generated images, and for scale, on the real test images."""
        if not self._tallies:
            return {}
        generated = pooled_scores(self._manifest.modalities[self._source], torch.stack(self._tallies).sum(0))
        if not generated:
            return {}
        real = self._judge.real_scores[self._head]
        scores: Scores = {}
        for name, method in methods_of(self._image, ByJudge).items():
            scores[name] = generated[method.label_metric]
            real_key = find_metric(name).real_key
            if real_key and method.label_metric in real:
                scores[real_key] = real[method.label_metric]
        return scores
