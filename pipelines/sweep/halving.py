"""Synchronous successive halving: which settings of the λs train on, and which one wins.

Every setting trains to a rung and pauses. Once all are there, the better half goes on to the next rung.
The outcome follows from the validation scores alone. The order in which settings are listed, started or finished
plays no part, and nor does anything that a trial did after the rung at which it lost.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from .curve import TO_THE_END, Curve

RUNG_SHARES = (0.25, 0.5)
"""The shares of training after which settings are compared."""

Setting = tuple[tuple[str, float], ...]
"""The swept λs and their values, sorted by name."""


class Rank(NamedTuple):
    """How a setting has done. Ranks compare as tuples, and lower is better."""

    diverged_seeds: int
    loss: float
    """The mean score of the other seeds, signed so that lower is better. It is infinite if there is none."""


class Standings(NamedTuple):
    """The state of successive halving, given the scores so far."""

    budgets: dict[Setting, float]
    """How many validations each setting trains for."""
    contenders: list[Setting]
    """Those that have not lost yet."""
    winner: Setting | None
    """None until the contenders have used their budgets."""


def rungs_of(validations: int) -> list[int]:
    """Return the number of validations before each rung.

    A rung is at the first validation at or past its share of training, but never at the last validation.
    """
    return sorted({math.ceil(share * validations) for share in RUNG_SHARES} - {validations})


def rank(seeds: Sequence[Curve], budget: float) -> Rank | None:
    """Rank a setting by its first `budget` validations. Return None if one of its seeds has yet to get that far."""
    diverged_seeds = 0
    losses = []
    for curve in seeds:
        if curve.reached(budget):
            score = curve.best(budget)
            if score is not None:
                losses.append(curve.sign * score)
        elif curve.error:
            diverged_seeds += 1
        else:
            return None
    return Rank(diverged_seeds, fmean(losses) if losses else math.inf)


def known_ranks(settings: Mapping[Setting, Sequence[Curve]], budget: float) -> dict[Setting, Rank]:
    """Rank the settings whose seeds have all reached `budget` validations or diverged."""
    ranks = {setting: rank(seeds, budget) for setting, seeds in settings.items()}
    return {setting: found for setting, found in ranks.items() if found is not None}


def compete(settings: Mapping[Setting, Sequence[Curve]], rungs: Sequence[int]) -> Standings:
    """Halve the settings as far as their curves, one for each seed, allow. A tie goes to the smaller λs.

    If every setting that trained to the end has a diverged seed, the stopped ones compete again.
    """
    budgets: dict[Setting, float] = dict.fromkeys(settings, 0)
    finalists: list[tuple[Rank, Setting]] = []
    while contenders := [setting for setting, budget in budgets.items() if budget != TO_THE_END]:
        for budget in (*rungs, TO_THE_END):
            if len(contenders) == 1 and budget != TO_THE_END:
                continue
            for setting in contenders:
                budgets[setting] = max(budgets[setting], budget)
            ranks = known_ranks({setting: settings[setting] for setting in contenders}, budget)
            if len(ranks) < len(contenders):
                return Standings(budgets, contenders, winner=None)
            ranked = sorted((setting_rank, setting) for setting, setting_rank in ranks.items())
            better_half = ranked[: math.ceil(len(ranked) / 2)]
            contenders = [setting for _, setting in better_half]
        finalists += ranked
        best_rank, _ = min(finalists)
        if best_rank.diverged_seeds == 0:
            break
    _, winner = min(finalists)
    return Standings(budgets, [], winner)
