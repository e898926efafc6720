"""Training batches. Order and augmentation follow from the seed and the step, whatever the number of workers."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .augment import AugmentConfig, Draw, sample
from .selection import Selection
from .store import Store

_LOOK_AHEAD = 4


class Needs(NamedTuple):
    """Which batches a step takes."""

    paired: bool
    unpaired: bool


PAIRED, UNPAIRED = Needs(paired=True, unpaired=False), Needs(paired=False, unpaired=True)


class Feed(NamedTuple):
    """One step's data for one worker."""

    paired: list[Draw]
    unpaired: list[Draw]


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

    def feeds(self, needs: Callable[[int], Needs], start: int, stop: int) -> Iterator[Feed]:
        """The data of steps `start` to `stop`, read a few steps ahead."""
        ahead: deque[Future[Feed]] = deque()
        paired = unpaired = 0
        with ThreadPoolExecutor(1) as reader:
            for step in range(stop):
                need = needs(step)
                if step >= start:
                    ahead.append(reader.submit(self._feed, need, paired, unpaired))
                    if len(ahead) > _LOOK_AHEAD:
                        yield ahead.popleft().result()
                paired, unpaired = paired + need.paired, unpaired + need.unpaired
            while ahead:
                yield ahead.popleft().result()

    def _feed(self, need: Needs, paired: int, unpaired: int) -> Feed:
        return Feed(
            [self._draw(self._paired, paired)] if need.paired else [],
            [self._draw(stream, unpaired) for stream in self._unpaired] if need.unpaired else [],
        )

    def _draw(self, stream: Stream, number: int) -> Draw:
        first = number * self._batch_size
        scenes = stream.take(first + self._share.start, first + self._share.stop)
        rng = np.random.default_rng([*stream.seed, 1, number])
        warp, jitter = sample(self._augment, self._store.size, self._crop, self._batch_size, rng)
        values = {name: self._store.stack(scenes, name) for name in stream.modalities}
        return Draw(values, warp[self._share], jitter[self._share])
