"""Score predictions against the truth, scene by scene."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..modalities import Modality, Scores

Comparison = Callable[[Modality, Tensor, Tensor, Tensor], Tensor]
"""A further metric: from a modality, two encoded batches and the pixels' weights (N, 1, H, W), to a mean per image."""

_LOWER_IS_BETTER = frozenset({"l1", "lpips", "fid", "kid", "swd", "rel", "log10", "rms"})
_BLOCK, _MARGIN = 512, 64
"""A large image is scored in blocks, to bound memory. SSIM and LPIPS also see a margin around each block."""
_SSIM_RADIUS = 5


def lower_is_better(metric: str) -> bool:
    return metric.rpartition("/")[2] in _LOWER_IS_BETTER


def _blocks(length: int) -> Iterator[tuple[slice, slice]]:
    """Along one side: each block with its margins, and the block's own place within that."""
    for start in range(0, length, _BLOCK):
        before = min(start, _MARGIN)
        yield slice(start - before, start + _BLOCK + _MARGIN), slice(before, before + _BLOCK)


def _clear_of_holes(truth: Tensor) -> Tensor:
    """A mask (N, 1, H, W) of the pixels whose SSIM window has no hole, or of all known ones if there are none such."""
    holes = truth.isnan().any(1, keepdim=True)
    if not holes.any():
        return ~holes
    clear = F.max_pool2d(holes.float(), 2 * _SSIM_RADIUS + 1, 1, _SSIM_RADIUS) == 0
    return torch.where(clear.any((2, 3), keepdim=True), clear, ~holes)


class Scorer:
    """Gathers a kind's own metrics over the scenes, and any further comparisons."""

    def __init__(
        self,
        modality: Modality,
        comparisons: Mapping[str, Comparison] | None = None,
        device: torch.device | None = None,
    ) -> None:
        """Scores are computed on `device`, or wherever the images are."""
        self._modality, self._comparisons, self._device = modality, comparisons or {}, device
        self._sums: dict[int, Tensor] = {}
        self._compared: dict[int, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
        """By scene and metric: each block's score and weight."""

    @torch.no_grad()
    def add(self, prediction: Tensor, truth: Tensor, scenes: Sequence[int]) -> None:
        """Add batches of values (N, C, H, W). Images with the same number in `scenes` are parts of one scene."""
        for (rows, own_rows), (columns, own_columns) in product(*map(_blocks, truth.shape[2:])):
            ours, real = (values[..., rows, columns].to(self._device) for values in (prediction, truth))
            own = ..., own_rows, own_columns
            for scene, sums in zip(scenes, self._modality.sums(ours[own], real[own]).cpu(), strict=True):
                self._sums[scene] = self._sums.get(scene, 0) + sums
            if self._comparisons:
                weights = torch.zeros_like(real[:, :1], dtype=torch.float32)
                weights[own] = _clear_of_holes(real)[own].float()
                self._compare(ours, real, weights, scenes)

    def _compare(self, prediction: Tensor, truth: Tensor, weights: Tensor, scenes: Sequence[int]) -> None:
        modality, real = self._modality, self._modality.encode(truth)
        ours, totals = modality.with_holes(modality.encode(prediction), real), weights.sum((1, 2, 3)).tolist()
        for name, compare in self._comparisons.items():
            scores = compare(modality, ours, real, weights).tolist()
            for scene, score, total in zip(scenes, scores, totals, strict=True):
                if total:
                    self._compared[scene][name].append((score, total))

    def _means(self, scene: int) -> dict[str, float]:
        return {
            name: sum(score * weight for score, weight in blocks) / sum(weight for _, weight in blocks)
            for name, blocks in self._compared[scene].items()
        }

    def scores(self) -> Scores:
        if not self._sums:
            return {}
        scores = self._modality.scores(self._modality.tally_of(torch.stack([*self._sums.values()])).sum(0))
        if means := [own for scene in self._sums if (own := self._means(scene))]:
            scores |= {name: sum(own[name] for own in means) / len(means) for name in self._comparisons}
        return scores

    def by_scene(self) -> dict[int, Scores]:
        modality = self._modality
        return {
            scene: modality.scores(modality.tally_of(sums[None])[0]) | self._means(scene)
            for scene, sums in self._sums.items()
        }
