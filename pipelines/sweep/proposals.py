"""The settings of the λs that one group of trials tries: a whole grid, or Optuna's picks if any λ is a range."""

import itertools
import json
import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ..storage import Storage
from .config import Axis, Range

Lambdas = dict[str, float]


class Proposals:
    def __init__(self, axes: Mapping[str, Axis], budget: int, storage: Storage, key: str) -> None:
        self._axes, self._storage, self._key = axes, storage, key
        grids = [axis for axis in axes.values() if not isinstance(axis, Range)]
        self._searching = len(grids) < len(axes)
        self.count = budget if self._searching else math.prod(map(len, grids))
        self._grid = (dict(zip(axes, point, strict=True)) for point in itertools.product(*grids))
        self._picks: list[Lambdas] = json.loads(storage.read(key)) if storage.exists(key) else []

    @cached_property
    def _study(self) -> Any:
        """It repeats the picks of an earlier attempt first, and goes on with another seed, to draw none twice."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=max(3, self.count // 3), seed=len(self._picks), constant_liar=True
        )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        for pick in self._picks:
            study.enqueue_trial(pick)
        return study

    def ask(self) -> Lambdas:
        if not self._searching:
            return next(self._grid)
        trial = self._study.ask()
        pick = {
            name: min(
                max(float(f"{trial.suggest_float(name, axis.low, axis.high, log=axis.log):.3g}"), axis.low), axis.high
            )
            if isinstance(axis, Range)
            else trial.suggest_categorical(name, axis)
            for name, axis in self._axes.items()
        }
        if trial.number == len(self._picks):
            self._picks.append(pick)
            self._storage.write(self._key, json.dumps(self._picks).encode())
        return pick

    def tell(self, number: int, merit: float | None) -> None:
        """How the answer to the `ask` of this number did: more is better, and None is a failure."""
        if self._searching:
            from optuna.trial import TrialState

            self._study.tell(number, merit, TrialState.FAIL if merit is None else TrialState.COMPLETE)
