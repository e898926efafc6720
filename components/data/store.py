"""Random access to the scenes of one split."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .shards import Manifest, read_index, read_member

BATCH_PIXELS = 2**18
"""The most pixels in a batch for inference, unless one image is larger."""
_MAX_INFERENCE_BATCH = 16
_BOOKKEEPING_BYTES = 1536
"""What a cached array costs beside its pixels: its header, its key and the allocator's gaps."""


class Store:
    """Reads scenes by their indices in a split, resized to `size`. Up to `budget` bytes of them are cached."""

    def __init__(self, folder: Path, split: str, size: tuple[int, int] | None = None, budget: int = 0) -> None:
        self.manifest = Manifest.load(folder)
        self.entries = read_index(folder, split)
        self.size = size or self.manifest.size
        self._folder, self._budget = folder, budget
        self._cache: dict[tuple[int, str], np.ndarray] = {}

    def having(self, *modalities: str) -> list[int]:
        """Return the indices of the scenes that have all of these modalities."""
        return [i for i, entry in enumerate(self.entries) if all(name in entry.members for name in modalities)]

    def stack(self, scenes: Sequence[int], modality: str) -> Tensor:
        """Return one modality of the scenes as a batch (N, C, H, W), not yet encoded for a network."""
        # The loader's thread calls this, so it stacks in NumPy. PyTorch would start a second team of OpenMP threads
        # there. With more threads than cores, OpenMP stops spinning, which halves the speed of training on a CPU.
        return torch.from_numpy(np.stack([self._values(scene, modality) for scene in scenes]))

    def chunks(self, scenes: Sequence[int]) -> Iterator[Sequence[int]]:
        """Split `scenes` into batches that are small enough for inference."""
        height, width = self.size
        batch_size = min(_MAX_INFERENCE_BATCH, max(1, BATCH_PIXELS // (height * width)))
        return (scenes[start : start + batch_size] for start in range(0, len(scenes), batch_size))

    def _values(self, scene: int, name: str) -> np.ndarray:
        """Return one modality of one scene, (C, H, W), from the cache or else from its shard."""
        if (scene, name) in self._cache:
            return self._cache[scene, name]
        modality = self.manifest.modalities[name]
        pixels = read_member(self._folder, self.entries[scene], name)
        values = modality.to_values(modality.resize(pixels, self.size)).numpy()
        cost = values.nbytes + _BOOKKEEPING_BYTES
        if cost <= self._budget:
            self._budget -= cost
            self._cache[scene, name] = values.copy()  # Unlike `values`, a copy does not keep its tensor alive.
        return values


def evenly_spaced(scenes: Sequence[int], count: int) -> list[int]:
    """Pick at most `count` scenes, evenly spaced, so that neighbouring video frames do not crowd out the rest."""
    count = min(count, len(scenes))
    # Take the middle of each of `count` equal parts.
    return [scenes[(2 * part + 1) * len(scenes) // (2 * count)] for part in range(count)]
