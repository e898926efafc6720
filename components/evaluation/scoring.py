"""Score predictions against their ground truth, scene by scene."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..metrics.metric import Comparison
from ..metrics.table import pooled_scores
from ..modalities import Modality, Scores

_BLOCK = 512
"""A larger image is scored in square blocks of this side, to bound memory."""
_MARGIN = 64
"""The context around each block that per-image metrics also see."""
_SSIM_RADIUS = 5


class _BlockScore(NamedTuple):
    score: float
    weight: float


def _blocks(length: int) -> Iterator[tuple[slice, slice]]:
    """Cut one side into blocks. Yield each block with its margins, and the block's own place within that."""
    for start in range(0, length, _BLOCK):
        before = min(start, _MARGIN)
        yield slice(start - before, start + _BLOCK + _MARGIN), slice(before, before + _BLOCK)


def _clear_of_holes(known: Tensor) -> Tensor:
    """Shrink a mask (N, 1, H, W) to the pixels whose SSIM window has no hole, unless that leaves an image none."""
    if known.all():
        return known
    near_hole = F.max_pool2d((~known).float(), 2 * _SSIM_RADIUS + 1, stride=1, padding=_SSIM_RADIUS)
    clear = near_hole == 0
    return torch.where(clear.any((2, 3), keepdim=True), clear, known)


class Scorer:
    """Accumulates a modality's pooled metrics over scenes, and any per-image metrics in `comparisons`."""

    def __init__(
        self,
        modality: Modality,
        comparisons: Mapping[str, Comparison] | None = None,
        device: torch.device | None = None,
    ) -> None:
        """Scores are computed on `device`, or else wherever the images are."""
        self._modality = modality
        self._comparisons = comparisons or {}
        self._device = device
        self._sums: dict[int, Tensor] = {}
        """`Modality.sums`, by scene."""
        self._block_scores: dict[int, dict[str, list[_BlockScore]]] = defaultdict(lambda: defaultdict(list))
        """By scene and per-image metric."""

    @torch.no_grad()
    def add(self, prediction: Tensor, truth: Tensor, scenes: Sequence[int]) -> None:
        """Add batches of values (N, C, H, W). Images with the same number in `scenes` are tiles of one scene."""
        height, width = truth.shape[2:]
        for (rows, inner_rows), (columns, inner_columns) in product(_blocks(height), _blocks(width)):
            predicted_block = prediction[..., rows, columns].to(self._device)
            true_block = truth[..., rows, columns].to(self._device)
            inner = (..., inner_rows, inner_columns)
            block_sums = self._modality.sums(predicted_block[inner], true_block[inner]).cpu()
            for scene, sums in zip(scenes, block_sums, strict=True):
                self._sums[scene] = self._sums.get(scene, 0) + sums
            if self._comparisons:
                weights = torch.zeros_like(true_block[:, :1], dtype=torch.float32)
                weights[inner] = _clear_of_holes(self._modality.known(true_block))[inner].float()
                self._compare(predicted_block, true_block, weights, scenes)

    def _compare(self, prediction: Tensor, truth: Tensor, weights: Tensor, scenes: Sequence[int]) -> None:
        """Record every per-image metric of one block."""
        modality = self._modality
        truth = modality.encode(truth)
        prediction = modality.with_holes(modality.encode(prediction), truth)
        block_weights = weights.sum((1, 2, 3)).tolist()
        for name, compare in self._comparisons.items():
            scores = compare(modality, prediction, truth, weights).tolist()
            for scene, score, weight in zip(scenes, scores, block_weights, strict=True):
                if weight:
                    self._block_scores[scene][name].append(_BlockScore(score, weight))

    def _per_image_scores(self, scene: int) -> dict[str, float]:
        """Average a scene's blocks by weight. Empty if the scene has no known pixel."""
        return {
            name: sum(block.score * block.weight for block in blocks) / sum(block.weight for block in blocks)
            for name, blocks in self._block_scores[scene].items()
        }

    def _pooled_scores(self, scenes: Sequence[int]) -> Scores:
        tallies = self._modality.tally_of(torch.stack([self._sums[scene] for scene in scenes]))
        return pooled_scores(self._modality, tallies.sum(0))

    def scores(self) -> Scores:
        """Return the scores over all the scenes that were added."""
        if not self._sums:
            return {}
        scores = self._pooled_scores(list(self._sums))
        per_scene = [self._per_image_scores(scene) for scene in self._sums]
        scored = [scene_scores for scene_scores in per_scene if scene_scores]
        if scored:
            for name in self._comparisons:
                scores[name] = sum(scene_scores[name] for scene_scores in scored) / len(scored)
        return scores

    def by_scene(self) -> dict[int, Scores]:
        """Return each scene's own scores."""
        return {scene: self._pooled_scores([scene]) | self._per_image_scores(scene) for scene in self._sums}
