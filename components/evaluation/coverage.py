"""Which images are most worth pairing next: those that best stand for all the others in DINOv2's features."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.store import Store, evenly_spaced
from .backbones import Backbones

MAX_CANDIDATES = 10_000
_MAX_WITNESSES = 2048


def suggest(
    store: Store,
    modality: str,
    candidates: Sequence[int],
    paired: Sequence[int],
    count: int,
    backbones: Backbones,
    progress: Callable[[Sequence[Any]], Iterable[Any]] = iter,
) -> list[int]:
    """`count` of the candidate scenes, best first, given those that are paired already."""
    candidates = evenly_spaced(candidates, max(count, MAX_CANDIDATES))
    kind, parts = store.manifest.modalities[modality], []
    for scenes in progress(list(store.chunks([*candidates, *evenly_spaced(paired, MAX_CANDIDATES)]))):
        token, patches = backbones.dino(kind.rgb(kind.encode(store.stack(scenes, modality))))
        parts.append(torch.cat([token, patches.mean((1, 2))], 1).cpu())
    features = torch.cat(parts)
    return [candidates[row] for row in cover(features[: len(candidates)], features[len(candidates) :], count)]


def cover(candidates: Tensor, covered: Tensor, count: int) -> list[int]:
    """Rows of `candidates`. Each adds most to the sum, over all candidates, of the cosine similarity to the nearest
    row that is chosen or in `covered`. So a large group is served before a lone oddity."""
    centre = candidates.mean(0)
    candidates, covered = F.normalize(candidates - centre), F.normalize(covered - centre)
    witnesses = candidates[evenly_spaced(range(len(candidates)), _MAX_WITNESSES)]
    similarity = candidates @ witnesses.T
    nearest = torch.cat([covered @ witnesses.T, torch.full((1, len(witnesses)), -1.0)]).amax(0)
    chosen: list[int] = []
    for _ in range(count):
        gains = torch.maximum(similarity, nearest).sum(1)
        gains[chosen] = -torch.inf
        chosen.append(int(gains.argmax()))
        nearest = torch.maximum(nearest, similarity[chosen[-1]])
    return chosen
