"""Load training batches. Their order and augmentation depend only on the seed and the step, not on the workers."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .augment import AugmentConfig, RawBatch, sample
from .selection import Selection
from .store import Store

_PREFETCH_STEPS = 4
# Parts of a random seed, which keep a stream's order independent of its augmentation.
_ORDER_SEED = 0
_AUGMENT_SEED = 1


class BatchSpec(NamedTuple):
    """Which batches a model asks for in one step."""

    paired: bool
    """One batch of pairs."""
    unpaired: bool
    """One batch of unpaired images for each modality."""
    stage: str = ""
    """The model's name for this kind of step. It selects the phases that run."""
    groups: tuple[tuple[str, ...], ...] = ()
    """One batch for each of these sets of modalities, from `Selection.groups`."""


PAIRED = BatchSpec(paired=True, unpaired=False)
UNPAIRED = BatchSpec(paired=False, unpaired=True)


class StepData(NamedTuple):
    """One worker's raw batches for one step, as its `BatchSpec` asked for them."""

    paired: list[RawBatch]
    unpaired: list[RawBatch]
    groups: list[RawBatch]
    stage: str

    def raw_batches(self) -> list[RawBatch]:
        return [*self.paired, *self.unpaired, *self.groups]


class Stream:
    """An endless sequence of scenes, reshuffled for each epoch, that can be read from any position."""

    def __init__(self, scenes: Sequence[int], modalities: Sequence[str], seed: tuple[int, int]) -> None:
        self.modalities, self.seed = modalities, seed
        self._epoch_length = len(scenes)

        @lru_cache(maxsize=2)
        def epoch_order(epoch: int) -> np.ndarray:
            return np.random.default_rng([*seed, _ORDER_SEED, epoch]).permutation(scenes)

        self._epoch_order = epoch_order

    def take(self, start: int, stop: int) -> list[int]:
        """Return the scenes at the positions in `range(start, stop)`."""
        scenes = []
        for position in range(start, stop):
            epoch, offset = divmod(position, self._epoch_length)
            scenes.append(int(self._epoch_order(epoch)[offset]))
        return scenes


class _StepStreams(NamedTuple):
    """The streams that one step takes a batch from."""

    paired: list[Stream]
    unpaired: list[Stream]
    groups: list[Stream]


class Loader:
    """Loads one worker's slice of each step's global batches. `batch_size` is the sum over all workers."""

    def __init__(
        self,
        store: Store,
        selection: Selection,
        *,
        augment: AugmentConfig,
        crop: tuple[int, int],
        batch_size: int,
        seed: int,
        rank: int = 0,
        workers: int = 1,
    ) -> None:
        self._store, self._augment, self._crop, self._batch_size = store, augment, crop, batch_size
        self._worker_slice = slice(rank * batch_size // workers, (rank + 1) * batch_size // workers)
        # The streams are numbered, and each one's number is a part of its seed.
        modalities = list(selection.unpaired)
        self._paired = Stream(selection.pairs, modalities, (seed, 0))
        self._unpaired = [
            Stream(scenes, [name], (seed, number))
            for number, (name, scenes) in enumerate(selection.unpaired.items(), start=1)
        ]
        self._groups = {
            group: Stream(scenes, group, (seed, number))
            for number, (group, scenes) in enumerate(selection.groups.items(), start=1 + len(self._unpaired))
        }

    def load_steps(self, needs: Callable[[int], BatchSpec], start: int, stop: int) -> Iterator[StepData]:
        """Yield the data of the steps in `range(start, stop)`. A thread reads a few steps ahead."""
        prefetched: deque[Future[StepData]] = deque()
        batches_taken: Counter[Stream] = Counter()
        with ThreadPoolExecutor(1) as thread:
            # Steps before `start` load nothing. They are counted, so that each stream resumes at the right batch.
            for step in range(stop):
                spec = needs(step)
                streams = self._streams_for(spec)
                if step >= start:
                    prefetched.append(thread.submit(self._load_step, streams, batches_taken.copy(), spec.stage))
                    if len(prefetched) > _PREFETCH_STEPS:
                        yield prefetched.popleft().result()
                batches_taken.update([*streams.paired, *streams.unpaired, *streams.groups])
            while prefetched:
                yield prefetched.popleft().result()

    def _streams_for(self, spec: BatchSpec) -> _StepStreams:
        return _StepStreams(
            paired=[self._paired] if spec.paired else [],
            unpaired=self._unpaired if spec.unpaired else [],
            groups=[self._groups[group] for group in spec.groups],
        )

    def _load_step(self, streams: _StepStreams, batches_taken: Counter[Stream], stage: str) -> StepData:
        def next_batches(streams: list[Stream]) -> list[RawBatch]:
            return [self._load_batch(stream, batches_taken[stream]) for stream in streams]

        return StepData(
            next_batches(streams.paired), next_batches(streams.unpaired), next_batches(streams.groups), stage
        )

    def _load_batch(self, stream: Stream, batch_index: int) -> RawBatch:
        """Load this worker's slice of one of a stream's batches."""
        own = self._worker_slice
        batch_start = batch_index * self._batch_size
        scenes = stream.take(batch_start + own.start, batch_start + own.stop)
        values = {name: self._store.stack(scenes, name) for name in stream.modalities}
        # Augmentation is sampled for the global batch and then sliced, so the number of workers does not change it.
        rng = np.random.default_rng([*stream.seed, _AUGMENT_SEED, batch_index])
        warp, jitter = sample(self._augment, self._store.size, self._crop, self._batch_size, rng)
        return RawBatch(values, warp[own], jitter[own], features={}, scenes=scenes)
