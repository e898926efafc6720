"""The settings of the λs that one group of trials tries: a whole grid, or Optuna's picks if any λ is a range."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from ..files.storage import Storage
from ..settings.sweep import Axis, Range
from .halving import Rank, Setting

_ROUNDS = 4
_SMALLEST_ROUND = 3


class Proposals:
    """Proposes the settings of one group, round by round. A grid is a single round.

    Optuna sees all results of the earlier rounds and none of its own round's, so its picks do not depend on which
    trial finishes first.
    """

    def __init__(self, axes: Mapping[str, Axis], picks: int, storage: Storage, key: str) -> None:
        """`picks` is how many settings Optuna proposes in all. They are stored under `key`."""
        self._axes = dict(sorted(axes.items()))
        self._storage = storage
        self._key = key
        self._grids = {name: axis for name, axis in self._axes.items() if not isinstance(axis, Range)}
        self._has_range = len(self._grids) < len(axes)
        self.count = picks if self._has_range else math.prod(map(len, self._grids.values()))
        self.settings: list[Setting] = []
        """Those proposed so far. Optuna may pick one twice."""

    @property
    def exhausted(self) -> bool:
        return len(self.settings) == self.count

    def propose(self, ranks: Mapping[Setting, Rank]) -> None:
        """Add the next round to `settings`. `ranks` says how each earlier setting did."""
        if not self._has_range:
            points = itertools.product(*self._grids.values())
            self.settings = [tuple(zip(self._grids, point, strict=True)) for point in points]
            return
        key = f"{self._key}/{len(self.settings)}.json"  # Stored, since another version of Optuna may pick otherwise.
        if not self._storage.exists(key):
            self._storage.write(key, json.dumps(self._pick(ranks)).encode())
        self.settings += [tuple(sorted(pick.items())) for pick in json.loads(self._storage.read(key))]

    def _pick(self, ranks: Mapping[Setting, Rank]) -> list[dict[str, float]]:
        """Ask Optuna's TPE for the next round, given the ranks of the earlier settings."""
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        space: dict[str, Any] = {
            name: FloatDistribution(axis.low, axis.high, axis.log)
            if isinstance(axis, Range)
            else CategoricalDistribution(sorted(axis))
            for name, axis in self._axes.items()
        }
        sampler = optuna.samplers.TPESampler(n_startup_trials=1, seed=len(self.settings), constant_liar=True)
        study = optuna.create_study(direction="minimize", sampler=sampler)
        for setting, rank in sorted(ranks.items()):
            loss = math.inf if rank.diverged_seeds else rank.loss
            study.add_trial(optuna.trial.create_trial(params=dict(setting), distributions=space, value=loss))
        round_size = max(math.ceil(self.count / _ROUNDS), _SMALLEST_ROUND)
        remaining = self.count - len(self.settings)
        picks = [study.ask(space).params for _ in range(min(round_size, remaining))]
        return [{name: _rounded(value, self._axes[name]) for name, value in pick.items()} for pick in picks]


def _rounded(value: float, axis: Axis) -> float:
    """Round a pick from a range to three significant digits, without leaving the range."""
    if not isinstance(axis, Range):
        return value
    return min(max(float(f"{value:.3g}"), axis.low), axis.high)
