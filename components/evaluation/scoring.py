"""Run a translator over a split, and score it against the truth."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..data.store import Store
from ..inference.description import SavedRoute
from ..inference.translator import Translator
from ..modalities import Modality, Scores

Comparison = Callable[[Modality, Tensor, Tensor], Tensor]
"""A further metric: from a modality and two encoded batches, to one number per scene."""

_LOWER_IS_BETTER = frozenset({"l1", "lpips", "fid", "kid", "swd", "rel", "log10", "rms"})


def lower_is_better(metric: str) -> bool:
    return metric.rpartition("/")[2] in _LOWER_IS_BETTER


class Translated(NamedTuple):
    """A batch of values at the stored size."""

    scenes: Sequence[int]
    source: Tensor
    prediction: Tensor
    truth: Tensor | None


class Split:
    """One split, read both at the stored size, where scores are taken, and at the size that the model works at."""

    def __init__(self, shards: Path, name: str, size: tuple[int, int]) -> None:
        self.stored, self._inputs = Store(shards, name), Store(shards, name, size)

    def translate(self, translator: Translator, route: SavedRoute, scenes: Sequence[int]) -> Iterator[Translated]:
        """Scenes with the truth come first, in batches of their own."""
        stored, device = self.stored, translator.device
        larger = max(stored, self._inputs, key=lambda store: store.size[0] * store.size[1])
        for paired in (True, False):
            for chunk in larger.chunks([i for i in scenes if (route.target in stored.entries[i].members) == paired]):
                prediction = translator.predict(route, self._inputs.stack(chunk, route.source), stored.size)
                truth = stored.stack(chunk, route.target).to(device) if paired else None
                yield Translated(chunk, stored.stack(chunk, route.source).to(device), prediction, truth)


class Scorer:
    """Gathers a kind's own metrics over the scenes, and any further comparisons."""

    def __init__(self, modality: Modality, comparisons: Mapping[str, Comparison] | None = None) -> None:
        self._modality, self._comparisons = modality, comparisons or {}
        self._tallies: list[Tensor] = []
        self._compared: dict[str, list[float]] = defaultdict(list)

    @torch.no_grad()
    def add(self, prediction: Tensor, truth: Tensor) -> None:
        modality = self._modality
        self._tallies += modality.tally(prediction, truth).cpu()
        for name, compare in self._comparisons.items():
            real = modality.encode(truth)
            self._compared[name] += compare(
                modality, modality.with_holes(modality.encode(prediction), real), real
            ).tolist()

    def scores(self) -> Scores:
        if not self._tallies:
            return {}
        means = {name: sum(values) / len(values) for name, values in self._compared.items()}
        return self._modality.scores(torch.stack(self._tallies).sum(0)) | means

    def by_scene(self) -> list[Scores]:
        return [
            self._modality.scores(tally) | {name: values[i] for name, values in self._compared.items()}
            for i, tally in enumerate(self._tallies)
        ]
