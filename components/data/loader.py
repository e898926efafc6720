"""Training batches. Order and augmentation follow from the seed and the step, whatever the number of workers."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from .augment import AugmentConfig, RawBatch, sample
from .selection import Selection
from .store import Store

_LOOK_AHEAD = 4


class BatchSpec(NamedTuple):
    """Which batches a step takes, and the model's name for that sort of step."""

    paired: bool
    unpaired: bool
    stage: str = ""
    groups: tuple[tuple[str, ...], ...] = ()


PAIRED, UNPAIRED = BatchSpec(paired=True, unpaired=False), BatchSpec(paired=False, unpaired=True)


class StepData(NamedTuple):
    """One step's data for one worker."""

    paired: list[RawBatch]
    unpaired: list[RawBatch]
    groups: list[RawBatch]
    stage: str

    def raw_batches(self) -> list[RawBatch]:
        return [*self.paired, *self.unpaired, *self.groups]


class Stream:
    """An endless order of scenes, in which each comes once per epoch."""

    def __init__(self, scenes: Sequence[int], modalities: Sequence[str], seed: tuple[int, int]) -> None:
        self.modalities, self.seed, self._length = modalities, seed, len(scenes)
        self._order = lru_cache(2)(lambda epoch: np.random.default_rng([*seed, 0, epoch]).permutation(scenes))

    def take(self, start: int, stop: int) -> list[int]:
        return [int(self._order(i // self._length)[i % self._length]) for i in range(start, stop)]


class Loader:
    """Gives a worker its slice of each step's global batch."""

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
        self._share = slice(rank * batch_size // workers, (rank + 1) * batch_size // workers)
        self._paired = Stream(selection.pairs, list(selection.unpaired), (seed, 0))
        self._unpaired = [
            Stream(scenes, [name], (seed, number))
            for number, (name, scenes) in enumerate(selection.unpaired.items(), 1)
        ]
        self._groups = {
            group: Stream(scenes, group, (seed, number))
            for number, (group, scenes) in enumerate(selection.groups.items(), 1 + len(self._unpaired))
        }

    def load_steps(self, needs: Callable[[int], BatchSpec], start: int, stop: int) -> Iterator[StepData]:
        """The data of steps `start` to `stop`, read a few steps ahead."""
        ahead: deque[Future[StepData]] = deque()
        taken: Counter[Stream] = Counter()
        with ThreadPoolExecutor(1) as reader:
            for step in range(stop):
                need = needs(step)
                groups = [self._groups[group] for group in need.groups]
                parts = [self._paired] * need.paired, self._unpaired * need.unpaired, groups
                if step >= start:
                    ahead.append(reader.submit(self._feed, parts, taken.copy(), need.stage))
                    if len(ahead) > _LOOK_AHEAD:
                        yield ahead.popleft().result()
                taken.update(chain(*parts))
            while ahead:
                yield ahead.popleft().result()

    def _feed(self, parts: Sequence[Sequence[Stream]], taken: Counter[Stream], stage: str) -> StepData:
        paired, unpaired, groups = ([self._draw(stream, taken[stream]) for stream in part] for part in parts)
        return StepData(paired, unpaired, groups, stage)

    def _draw(self, stream: Stream, number: int) -> RawBatch:
        first = number * self._batch_size
        scenes = stream.take(first + self._share.start, first + self._share.stop)
        rng = np.random.default_rng([*stream.seed, 1, number])
        warp, jitter = sample(self._augment, self._store.size, self._crop, self._batch_size, rng)
        values = {name: self._store.stack(scenes, name) for name in stream.modalities}
        return RawBatch(values, warp[self._share], jitter[self._share], {}, scenes)
