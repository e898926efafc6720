"""The means of the loss terms between log steps. They stay on the device until they are read."""

import math
from collections import Counter
from collections.abc import Mapping

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import UserError
from ..models.base import Terms


class Diverged(UserError):
    """A loss term or a weight stopped being a finite number."""

    @classmethod
    def at(cls, step: int, what: str) -> "Diverged":
        return cls(f"training diverged by step {step}: {what} stopped being finite; try a lower `lr` or smaller λs")


class LossMeter:
    """Accumulates each loss term over the steps that computed it."""

    def __init__(self, lambdas: Mapping[str, float], workers: int) -> None:
        self._lambdas, self._workers = lambdas, workers
        self._sums: dict[str, Tensor] = {}
        self._counts: Counter[str] = Counter()

    def add(self, terms: Terms) -> None:
        for name, term in terms.items():
            self._sums[name] = term + self._sums.get(name, 0)
            self._counts[name] += 1

    def clear(self) -> None:
        self._sums.clear()
        self._counts.clear()

    def means(self, step: int) -> dict[str, float]:
        """Return each term's mean over steps and ranks, and their λ-weighted total. All ranks must call this together.

        Raises `Diverged` if a mean is not finite.
        """
        means = torch.stack([total / self._counts[name] for name, total in self._sums.items()])
        if self._workers > 1:
            dist.all_reduce(means)
        losses = dict(zip(self._sums, (means / self._workers).tolist(), strict=True))
        not_finite = [name for name, mean in losses.items() if not math.isfinite(mean)]
        if not_finite:
            raise Diverged.at(step, ", ".join(not_finite))
        losses["total"] = sum(self._lambdas.get(name, 1.0) * mean for name, mean in losses.items())
        return {f"loss/{name}": mean for name, mean in losses.items()}
