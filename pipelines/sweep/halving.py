"""Synchronous successive halving: which settings of the λs train on, and which one wins.

Every setting trains to a rung and pauses. Once all are there, the better half goes on to the next rung.
The verdict follows from the validation scores alone. The order in which settings are listed, started or finished
plays no part, and nor does anything that a trial did after the rung at which it lost.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from .curve import TO_THE_END, Curve

RUNG_SHARES = (0.25, 0.5)

Setting = tuple[tuple[str, float], ...]
"""The swept λs and their values, sorted by name."""


class Rank(NamedTuple):
    """Lower is better."""

    diverged_seeds: int
    loss: float
    """The mean score of the other seeds, signed so that lower is better. It is infinite if there is none."""


class Verdict(NamedTuple):
    budgets: dict[Setting, float]
    """How many validations each setting trains for."""
    contenders: list[Setting]
    """Those that have not lost yet."""
    winner: Setting | None
    """None until the contenders have used their budgets."""


def rungs_of(validations: int) -> list[int]:
    """The number of validations before each rung: the first at or past each share of training, but never the last."""
    return sorted({math.ceil(share * validations) for share in RUNG_SHARES} - {validations})


def rank(seeds: Sequence[Curve], budget: float) -> Rank | None:
    """How a setting did in its first `budget` validations. None if a seed has yet to get that far."""
    reached = [curve for curve in seeds if curve.reached(budget)]
    if any(not curve.reached(budget) and not curve.error for curve in seeds):
        return None
    losses = [curve.sign * score for curve in reached if (score := curve.best(budget)) is not None]
    return Rank(len(seeds) - len(reached), fmean(losses) if losses else math.inf)


def compete(settings: Mapping[Setting, Sequence[Curve]], rungs: Sequence[int]) -> Verdict:
    """Halve the settings as far as their curves, one for each seed, allow. A tie goes to the smaller λs.

    If every setting that trained to the end has a diverged seed, the stopped ones compete again.
    """
    budgets: dict[Setting, float] = dict.fromkeys(settings, 0)
    finalists: list[tuple[Rank, Setting]] = []
    while contenders := [setting for setting, budget in budgets.items() if budget != TO_THE_END]:
        for budget in (*rungs, TO_THE_END):
            if len(contenders) == 1 and budget != TO_THE_END:
                continue
            budgets |= {setting: max(budgets[setting], budget) for setting in contenders}
            ranked = sorted((own, setting) for setting in contenders if (own := rank(settings[setting], budget)))
            if len(ranked) < len(contenders):
                return Verdict(budgets, contenders, None)
            contenders = [setting for _, setting in ranked[: math.ceil(len(ranked) / 2)]]
        finalists += ranked
        if min(finalists)[0].diverged_seeds == 0:
            break
    return Verdict(budgets, [], min(finalists)[1])
