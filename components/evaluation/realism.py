"""The metrics of generated pictures that need no truth: FID, KID and the judge's."""

from collections.abc import Collection

import torch
from torch import Tensor

from ..backbones.weights import DINOV2, INCEPTION
from ..data.shards import Manifest
from ..data.store import evenly_spaced
from ..metrics.distributions import frechet_distance, kernel_distance
from ..modalities import Scores
from .backbones import Backbones
from .judge import MAX_REFERENCE_SCENES, Judge, distinct_rows, head_key, judged_labels

_DISTANCES = {"fid": (frechet_distance, INCEPTION), "kid": (kernel_distance, DINOV2)}


class Realism:
    def __init__(
        self, judge: Judge, backbones: Backbones, manifest: Manifest, source: str, target: str, wanted: Collection[str]
    ) -> None:
        self._judge, self._backbones, self._source, self._target = judge, backbones, source, target
        self._image, self._size = manifest.modalities[target], manifest.size
        self._head = head_key(target, source)
        self._kinds = manifest.modalities
        self._tallies: list[Tensor] = []
        self._features: dict[str, list[Tensor]] = {name: [] for name in _DISTANCES if name in wanted}

    def add(self, pictures: Tensor, sources: Tensor | None, repeated: Tensor | None = None) -> None:
        """Both are batches of values at the stored size. `repeated` masks the pixels that earlier tiles had."""
        pictures = pictures.cpu()
        repeated = torch.zeros_like(pictures[:, :1], dtype=torch.bool) if repeated is None else repeated
        rgb, distinct = self._image.rgb(self._image.encode(pictures)), distinct_rows(pictures, repeated)
        if "fid" in self._features and distinct.any():
            self._features["fid"] += self._backbones.inception(rgb[distinct]).cpu()
        if "kid" in self._features:
            token, patches = self._backbones.dino(rgb)
            self._features["kid"] += token.cpu()[distinct]
            if self._head in self._judge.tensors and sources is not None:
                found = self._judge.segment(self._target, self._source, patches, self._size).cpu()
                labels = judged_labels(sources.cpu(), pictures, repeated)
                self._tallies += self._kinds[self._source].scene_sums(found, labels)

    def scores(self) -> Scores:
        scores: Scores = {}
        for name, ours in self._features.items():
            real, (distance, backbone) = self._judge.tensors.get(f"{self._target}/{name}"), _DISTANCES[name]
            if real is not None and min(len(real), len(ours)) > 1:
                kept = torch.stack(ours)[evenly_spaced(range(len(ours)), MAX_REFERENCE_SCENES)]
                scores |= {name: distance(kept, real), f"{name}_backbone": backbone}
        if self._tallies and (judged := self._kinds[self._source].scores(torch.stack(self._tallies).sum(0))):
            known = self._judge.real_scores[self._head]
            for name in ("miou", "pixel_accuracy", "class_accuracy"):
                scores[f"judge_{name}"] = judged[name]
                scores |= {f"judge_real_{name}": known[name]} if name in known else {}
            scores["judge_backbone"] = DINOV2
        return scores
