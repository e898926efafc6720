"""Random access to the scenes of one split."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .shards import Manifest, read_index, read_member

BATCH_PIXELS = 2**18
_BOOKKEEPING_BYTES = 1536
"""What a cached array costs beside its pixels: its header, its key and the allocator's gaps."""


class Store:
    """Gives a scene's values by its position in the split. What fits in `budget` bytes is decoded only once."""

    def __init__(self, folder: Path, split: str, size: tuple[int, int] | None = None, budget: int = 0) -> None:
        self.manifest = Manifest.load(folder)
        self.entries = read_index(folder, split)
        self.size = size or self.manifest.size
        self._folder, self._budget = folder, budget
        self._cache: dict[tuple[int, str], np.ndarray] = {}

    def having(self, *modalities: str) -> list[int]:
        """The scenes that have all of these modalities."""
        return [i for i, entry in enumerate(self.entries) if all(name in entry.members for name in modalities)]

    def stack(self, scenes: Sequence[int], modality: str) -> Tensor:
        # In NumPy, since the loader's thread calls this: PyTorch would start a second team of OpenMP threads there,
        # and with more threads than cores OpenMP stops spinning, which halves the speed of training on a CPU.
        return torch.from_numpy(np.stack([self._values(scene, modality) for scene in scenes]))

    def chunks(self, scenes: Sequence[int]) -> Iterator[Sequence[int]]:
        """`scenes` in batches that are small enough for inference."""
        step = min(16, max(1, BATCH_PIXELS // (self.size[0] * self.size[1])))
        return (scenes[start : start + step] for start in range(0, len(scenes), step))

    def _values(self, scene: int, name: str) -> np.ndarray:
        if (values := self._cache.get((scene, name))) is None:
            modality = self.manifest.modalities[name]
            pixels = read_member(self._folder, self.entries[scene], name)
            values = modality.to_values(modality.resize(pixels, self.size)).numpy()
            if (cost := values.nbytes + _BOOKKEEPING_BYTES) <= self._budget:
                self._budget -= cost
                self._cache[scene, name] = values.copy()  # A copy holds no tensor alive.
        return values


def evenly_spaced(scenes: Sequence[int], count: int) -> list[int]:
    """At most `count` of the scenes, evenly spaced, so that neighbouring video frames do not crowd out the rest."""
    count = min(count, len(scenes))
    return [scenes[(2 * i + 1) * len(scenes) // (2 * count)] for i in range(count)]
