"""Choose the images that are most worth labelling next: those that best represent the rest in a backbone's features."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backbones.evaluation import Backbones
from ..data.store import Store, evenly_spaced

MAX_CANDIDATES = 10_000
_MAX_COVERED_IMAGES = 2048
"""Coverage is measured on this many of the candidates at most, which bounds the similarity matrix."""


def suggest(
    store: Store,
    modality: str,
    candidates: Sequence[int],
    paired: Sequence[int],
    count: int,
    backbones: Backbones,
    progress: Callable[[Sequence[Any]], Iterable[Any]] = iter,
) -> list[int]:
    """Choose `count` of the candidate scenes, best first, given those that are paired already."""
    candidates = evenly_spaced(candidates, max(count, MAX_CANDIDATES))
    scenes = [*candidates, *evenly_spaced(paired, MAX_CANDIDATES)]
    kind = store.manifest.modalities[modality]
    batches = []
    for chunk in progress(list(store.chunks(scenes))):
        class_token, patch_tokens = backbones.tokens(kind.rgb(kind.encode(store.stack(chunk, modality))))
        batches.append(torch.cat([class_token, patch_tokens.mean((1, 2))], 1).cpu())
    features = torch.cat(batches)
    rows = cover(features[: len(candidates)], features[len(candidates) :], count)
    return [candidates[row] for row in rows]


def cover(candidates: Tensor, covered: Tensor, count: int) -> list[int]:
    """Choose rows of the features `candidates` (N, D) by greedy facility location.

    The objective is the sum, over the candidates, of the cosine similarity to the nearest row that is chosen or in
    `covered` (M, D). So a large cluster gets a representative before an outlier does.
    """
    centre = candidates.mean(0)
    candidates = F.normalize(candidates - centre)
    covered = F.normalize(covered - centre)
    to_cover = candidates[evenly_spaced(range(len(candidates)), _MAX_COVERED_IMAGES)]
    similarity = candidates @ to_cover.T
    least_similar = torch.full((1, len(to_cover)), -1.0)
    nearest = torch.cat([covered @ to_cover.T, least_similar]).amax(0)
    chosen: list[int] = []
    for _ in range(count):
        objective = torch.maximum(similarity, nearest).sum(1)
        objective[chosen] = -torch.inf
        best = int(objective.argmax())
        chosen.append(best)
        nearest = torch.maximum(nearest, similarity[best])
    return chosen
