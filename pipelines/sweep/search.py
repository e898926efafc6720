"""Which trials a sweep runs, and which of them win. Scores are kept in storage, so a new search resumes an old one."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...components.backbones.weights import LPIPS_BACKBONE
from ...components.data.store import Store
from ...components.errors import UserError
from ...components.models.config import RunConfig
from ...components.models.table import MODELS
from ...components.stored import digest
from ..console import say
from ..runs.context import RunContext
from ..runs.preflight import preflight
from ..settings.params import Sweep
from ..settings.sweep import MAX_TRIALS, Axis, SweepConfig, largest
from .curve import TO_THE_END, Curve
from .halving import Setting, compete, known_ranks, rungs_of
from .proposals import Proposals
from .terms import loss_terms
from .trial import Trial

RULES_VERSION = 2
"""Raise this when the same scores would lead to other picks or another winner."""


def total_pairs(shards: Path, config: RunConfig) -> int:
    """Count the training scenes that have all of the run's modalities."""
    train = Store(shards, "train")
    return len({train.entries[i].scene for i in train.having(*config.modalities)})


@dataclass
class Group:
    """The trials of one run at one number of training pairs. Only these compete with each other."""

    run_name: str
    config: RunConfig
    pairs: int
    metric: str | None
    axes: dict[str, Axis]
    """The swept λs that have an effect on this group."""
    candidates: dict[Setting, list[Trial]] = field(default_factory=dict)
    """For each setting of the λs, a trial for each seed."""
    winner: Setting | None = None

    @property
    def name(self) -> str:
        return f"{self.run_name}-{self.pairs}"

    @property
    def trials(self) -> list[Trial]:
        return [trial for trials in self.candidates.values() for trial in trials]

    @property
    def curves(self) -> dict[Setting, list[Curve]]:
        """For each setting, the curve of each seed."""
        return {setting: [trial.curve for trial in trials] for setting, trials in self.candidates.items()}

    @property
    def winners(self) -> list[Trial]:
        """The finished trials of the winning setting, one for each seed."""
        if self.winner is None:
            return []
        return [trial for trial in self.candidates[self.winner] if trial.state == "finished"]


class Search:
    """The state of one sweep. A caller `take`s trials, trains them, and reports each `end`, until it is `done`."""

    def __init__(self, sweep: Sweep, context: RunContext) -> None:
        self.sweep = sweep
        self.context = context
        self._settings = sweep.settings
        self.weights: set[str] = set()
        """The pretrained weights that the trials need."""
        self.notes: list[str] = []
        """What was left out, and why."""
        self.groups = [group for run_name in sweep.runs for group in self._make_groups(run_name)]
        self._check_groups()
        bases = {group.name: context.plan(group.name, group.config).fingerprint for group in self.groups}
        self.fingerprint = digest([RULES_VERSION, _without_order(self._settings), sorted(bases.items())])
        self._proposals = {
            group.name: Proposals(
                group.axes, self._settings.trials, context.storage, f"sweeps/{self.fingerprint}/{group.name}"
            )
            for group in self.groups
        }
        self.size = self._count_trials()
        """The number of trials, with those that are not proposed yet."""
        for note in self.notes:
            say(note)
        for group in self.groups:
            self._advance(group)

    def _count_trials(self) -> int:
        """Count the trials. Raise `UserError` if there are too many, or if a group has no metric to choose by."""
        total = 0
        for group in self.groups:
            settings = self._proposals[group.name].count
            if settings > 1 and group.metric is None:
                raise UserError(
                    f"sweep: choosing λs for {group.run_name} takes validation pairs, and a `select` other than last"
                )
            total += settings * len(self._seeds(group.config))
        if total > MAX_TRIALS:
            raise UserError(f"sweep: this makes {total} trials, and the limit is {MAX_TRIALS}")
        return total

    def _make_groups(self, run_name: str) -> Iterator[Group]:
        """Yield a group for each number of pairs that this run can train with."""
        config = self.sweep.runs[run_name]
        all_terms = self.sweep.with_largest_lambdas()[run_name]
        if all_terms.label_encoding() != "onehot":  # A λ of 0 must not change the encoding as well.
            config = config.changed({"encoding": all_terms.label_encoding()})
        for pairs in self._pair_counts(config):
            if pairs == 0 and MODELS[config.model].pair_use == "needed":
                self.notes.append(f"{run_name} is left out at 0 pairs, since {config.model} cannot train without them.")
                continue
            base = config.changed({"pairs": pairs})
            checked = preflight(self.context.plan(f"sweep of {run_name}", all_terms.changed({"pairs": pairs})))
            self.weights.update(checked.weights)
            axes = self._effective_axes(base, self.sweep.axes(run_name))
            for name in self._settings.lambdas:
                if name not in axes:
                    self.notes.append(
                        f"λ {name} is not swept for {run_name} at {checked.pairs} training pairs, where it has no "
                        "effect: that run has no such loss term."
                    )
            selects_by_lpips = (checked.metric or "").endswith("/lpips")
            if selects_by_lpips and "perceptual" in axes and LPIPS_BACKBONE in all_terms.pretrained():
                raise UserError(
                    f"sweep: {run_name}'s `perceptual` term trains against the backbone of LPIPS, so LPIPS cannot "
                    "choose its λ; give the run another `select`, such as ssim"
                )
            yield Group(run_name, base, checked.pairs, checked.metric, axes)

    def _pair_counts(self, config: RunConfig) -> list[Any]:
        """Return the values of `pairs` to try. A count that equals all the pairs becomes `all`."""
        if MODELS[config.model].pair_use == "none":
            return [0]
        if not self._settings.pairs:
            return [config.pairs]
        total = total_pairs(self.context.inputs.localise(self.context.storage), config)
        counts = ["all" if total > 0 and count == total else count for count in self._settings.pairs]
        return list(dict.fromkeys(counts))

    def _effective_axes(self, config: RunConfig, axes: dict[str, Axis]) -> dict[str, Axis]:
        """Keep the axes whose loss term the run has when all are on. An axis of just 0 turns a term off, and stays."""
        lambdas = {name: 1.0 if largest(axis) > 0 else 0.0 for name, axis in axes.items()}
        if not any(lambdas.values()):
            return axes
        terms = loss_terms(self.context.plan("sweep", config.changed({"lambdas": lambdas})))
        return {name: axis for name, axis in axes.items() if name in terms or lambdas[name] == 0}

    def _check_groups(self) -> None:
        """Raise `UserError` if there is no group, or if a swept λ has no effect in any."""
        if not self.groups:
            raise UserError("sweep: nothing is left to train")
        for name in self._settings.lambdas:
            if not any(name in group.axes for group in self.groups):
                tried = ", ".join(f"{group.run_name} at {group.pairs} training pairs" for group in self.groups)
                raise UserError(
                    f"sweep.lambdas.{name} has no effect, since there is no loss term '{name}' in {tried}; "
                    "remove it, or sweep a run or a number of pairs that has that term"
                )

    def _seeds(self, config: RunConfig) -> list[tuple[int, int]]:
        """Return the (seed, pair_seed) of each repeat of a setting."""
        seeds = self._settings.seeds
        pair_seeds = self._settings.pair_seeds
        if not isinstance(config.pairs, int) or config.pairs == 0:  # No pairs are picked at random.
            pair_seeds = (config.pair_seed,)
        if seeds and not pair_seeds:
            return [(seed, seed) for seed in sorted(seeds)]
        return sorted(itertools.product(seeds or [config.seed], pair_seeds or [config.pair_seed]))

    def _make_trial(self, group: Group, setting: Setting, seed: int, pair_seed: int) -> Trial:
        config = group.config.changed({"lambdas": dict(setting), "seed": seed, "pair_seed": pair_seed})
        parts = [f"{name}={weight:g}" for name, weight in setting]
        parts.append(f"seed={seed}")
        if self._settings.pair_seeds:
            parts.append(f"pair_seed={pair_seed}")
        run = self.context.plan(" ".join([group.run_name, f"pairs={group.pairs}", *parts]), config)
        return Trial(run, dict(setting), Curve.load(run, group.metric))

    def _advance(self, group: Group) -> None:
        """Propose settings and set the trials' budgets, as far as the group's scores so far allow."""
        config = group.config
        proposals = self._proposals[group.name]
        validations = min(config.validations, config.steps or config.validations)
        rungs = rungs_of(validations) if self._settings.early_stopping else []
        first_budget = rungs[0] if rungs else TO_THE_END

        while not proposals.exhausted:
            ranks = known_ranks(group.curves, first_budget)
            if len(ranks) < len(group.candidates):  # The next round waits for the scores of this one.
                for trial in group.trials:
                    trial.budget = first_budget
                return
            proposals.propose(ranks)
            for setting in proposals.settings:
                if setting not in group.candidates:
                    group.candidates[setting] = [
                        self._make_trial(group, setting, seed, pair_seed) for seed, pair_seed in self._seeds(config)
                    ]

        standings = compete(group.curves, rungs)
        group.winner = standings.winner
        contenders = set(standings.contenders)
        for setting, trials in group.candidates.items():
            for trial in trials:
                trial.budget = standings.budgets[setting]
                trial.contending = setting in contenders

    @property
    def trials(self) -> list[Trial]:
        return [trial for group in self.groups for trial in group.trials]

    @property
    def ended_count(self) -> int:
        return sum(trial.ended for trial in self.trials)

    @property
    def done(self) -> bool:
        """Whether nothing more can be trained. Every group then has a winner, unless there are `faults`."""
        return not any(trial.state in ("waiting", "running") for trial in self.trials)

    @property
    def faults(self) -> list[str]:
        """A message for each trial that could not run. A winner chosen without them might be the wrong one."""
        return [f"{trial.run.name}: {trial.fault}" for trial in self.trials if trial.fault and trial.error]

    def take(self) -> Trial | None:
        """Mark a waiting trial as running and return it, or return None if none is waiting.

        It comes from the first group that has one. Groups then end in turn, so few trials are paused at once.
        """
        running = {trial.run.fingerprint for trial in self.trials if trial.running}
        for trial in self.trials:
            if trial.state == "waiting" and trial.run.fingerprint not in running:
                trial.running = True
                return trial
        return None

    def end(self, trial: Trial, error: str = "", permanent: bool = True) -> None:
        """Record that a trial has returned. Only a `permanent` error is stored; the next sweep retries others."""
        curve = Curve.load(trial.run, trial.curve.metric)
        if error and permanent:
            curve.error = error
            curve.save(trial.run)
        elif not curve.reached(trial.budget):
            trial.fault = error or "it was interrupted"
        trial.running = False
        for group in self.groups:  # Two runs with the same settings have the same trials.
            same = [other for other in group.trials if other.run.fingerprint == trial.run.fingerprint]
            if same:
                for other in same:
                    other.curve = curve
                self._advance(group)


def _without_order(settings: SweepConfig) -> list[Any]:
    """Return the sweep's settings in a form that ignores the order in which keys and values were written."""

    def normalised(value: Any) -> Any:
        return sorted(value, key=str) if isinstance(value, list) else value

    dumped = settings.model_dump(mode="json", exclude={"settings"})  # Those are in the runs' fingerprints.
    dumped["lambdas"] = [(name, normalised(axis)) for name, axis in dumped["lambdas"].items()]
    return [(key, normalised(value)) for key, value in dumped.items()]
