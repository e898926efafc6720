"""The metrics of generated pictures that need no truth: FID, KID and the judge's."""

from collections.abc import Collection

import torch
from torch import Tensor

from ..data.shards import Manifest
from ..data.store import spread
from ..modalities import Scores
from ..networks.weights import DINOV2, INCEPTION
from .backbones import Backbones
from .distributions import frechet_distance, kernel_distance
from .judge import MAX_REFERENCE_SCENES, Judge, head_key
from .scoring import Scorer

_DISTANCES = {"fid": (frechet_distance, INCEPTION), "kid": (kernel_distance, DINOV2)}


class Realism:
    def __init__(
        self, judge: Judge, backbones: Backbones, manifest: Manifest, source: str, target: str, wanted: Collection[str]
    ) -> None:
        self._judge, self._backbones, self._source, self._target = judge, backbones, source, target
        self._image, self._size = manifest.modalities[target], manifest.size
        self._head = head_key(target, source)
        self._judged = Scorer(manifest.modalities[source]) if self._head in judge.tensors else None
        self._features: dict[str, list[Tensor]] = {name: [] for name in _DISTANCES if name in wanted}

    def add(self, pictures: Tensor, sources: Tensor | None) -> None:
        """Both are batches of values."""
        rgb = self._image.rgb(self._image.encode(pictures))
        if "fid" in self._features:
            self._features["fid"] += self._backbones.inception(rgb).cpu()
        if "kid" in self._features:
            token, patches = self._backbones.dino(rgb)
            self._features["kid"] += token.cpu()
            if self._judged and sources is not None:
                self._judged.add(self._judge.segment(self._target, self._source, patches, self._size), sources)

    def scores(self) -> Scores:
        scores: Scores = {}
        for name, ours in self._features.items():
            real, (distance, backbone) = self._judge.tensors.get(f"{self._target}/{name}"), _DISTANCES[name]
            if real is not None and min(len(real), len(ours)) > 1:
                kept = torch.stack(ours)[spread(range(len(ours)), MAX_REFERENCE_SCENES)]
                scores |= {name: distance(kept, real), f"{name}_backbone": backbone}
        if self._judged and (judged := self._judged.scores()):
            known = self._judge.real_scores[self._head]
            for name in ("miou", "pixel_accuracy", "class_accuracy"):
                scores[f"judge_{name}"] = judged[name]
                scores |= {f"judge_real_{name}": known[name]} if name in known else {}
            scores["judge_backbone"] = DINOV2
        return scores
