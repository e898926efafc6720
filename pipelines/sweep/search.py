"""Which trials a sweep runs, and which of them win. Outcomes live in storage, so a new search carries on an old one."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...components.backbones.weights import VGG16
from ...components.data.store import Store
from ...components.errors import UserError
from ...components.models.config import RunConfig
from ...components.models.table import MODELS
from ...components.stored import digest
from ..console import say
from ..runs.planning import RunContext, check
from ..settings.params import Sweep
from ..settings.sweep import MAX_TRIALS, Axis, SweepConfig, largest
from .curve import TO_THE_END, Curve
from .halving import Setting, compete, rank, rungs_of
from .proposals import Proposals
from .terms import loss_terms
from .trial import Trial

RULES_VERSION = 2
"""Raise this when the same scores would lead to other picks or another winner."""


def total_pairs(shards: Path, config: RunConfig) -> int:
    """How many training scenes have all of the run's modalities."""
    train = Store(shards, "train")
    return len({train.entries[i].scene for i in train.having(*config.modalities)})


@dataclass
class Group:
    """The trials of one run at one number of training pairs. Only these compete with each other."""

    run: str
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
        return f"{self.run}-{self.pairs}"

    @property
    def trials(self) -> list[Trial]:
        return [trial for trials in self.candidates.values() for trial in trials]

    @property
    def winners(self) -> list[Trial]:
        chosen = [] if self.winner is None else self.candidates[self.winner]
        return [trial for trial in chosen if trial.state == "finished"]


class Search:
    def __init__(self, sweep: Sweep, context: RunContext) -> None:
        self._settings, self._site = sweep.settings, context
        self.weights: set[str] = set()
        self.notes: list[str] = []
        """What was left out, and why."""
        self.groups = [group for run in sweep.runs for group in self._groups(sweep, run)]
        self._check_groups()
        bases = {group.name: context.plan(group.name, group.config).fingerprint for group in self.groups}
        self.fingerprint = digest([RULES_VERSION, _unordered(self._settings), sorted(bases.items())])
        self._proposals = {
            group.name: Proposals(
                group.axes, self._settings.trials, context.storage, f"sweeps/{self.fingerprint}/{group.name}"
            )
            for group in self.groups
        }
        self.size = 0
        for group in self.groups:
            count = self._proposals[group.name].count
            if count > 1 and group.metric is None:
                raise UserError(
                    f"sweep: choosing λs for {group.run} takes validation pairs, and a `select` other than last"
                )
            self.size += count * len(self._seeds(group.config))
        if self.size > MAX_TRIALS:
            raise UserError(f"sweep: this makes {self.size} trials, and the limit is {MAX_TRIALS}")
        for note in self.notes:
            say(note)
        for group in self.groups:
            self._advance(group)

    def _groups(self, sweep: Sweep, run: str) -> Iterator[Group]:
        config, heaviest, context = sweep.runs[run], sweep.heaviest()[run], self._site
        pair_use = MODELS[config.model].pair_use
        if heaviest.label_encoding() != "onehot":  # A λ of 0 must not change the encoding as well.
            config = config.changed({"encoding": heaviest.label_encoding()})
        total = total_pairs(context.inputs.localise(context.storage), config)
        counts = dict.fromkeys("all" if total and count == total else count for count in self._settings.pairs)
        for pairs in [0] if pair_use == "none" else counts or [config.pairs]:
            if pairs == 0 and pair_use == "needed":
                self.notes.append(f"{run} is left out at 0 pairs, since {config.model} cannot train without them.")
                continue
            base = config.changed({"pairs": pairs})
            checked = check(context.plan(f"sweep of {run}", heaviest.changed({"pairs": pairs})))
            self.weights.update(checked.weights)
            axes = self._effective(base, sweep.axes(run))
            for name in (name for name in self._settings.lambdas if name not in axes):
                self.notes.append(
                    f"λ {name} is not swept for {run} at {checked.pairs} training pairs, where it has no effect: "
                    "that run has no such loss term."
                )
            if "perceptual" in axes and VGG16 in heaviest.pretrained() and (checked.metric or "").endswith("/lpips"):
                raise UserError(
                    f"sweep: {run}'s `perceptual` term trains against the network of LPIPS, so LPIPS cannot choose "
                    "its λ; give the run another `select`, such as ssim"
                )
            yield Group(run, base, checked.pairs, checked.metric, axes)

    def _effective(self, config: RunConfig, axes: dict[str, Axis]) -> dict[str, Axis]:
        """The axes whose loss term the run has when they are all on. An axis of just 0 turns a term off, and stays."""
        on = {name: float(largest(axis) > 0) for name, axis in axes.items()}
        terms = loss_terms(self._site.plan("sweep", config.changed({"lambdas": on}))) if any(on.values()) else set()
        return {name: axis for name, axis in axes.items() if name in terms or not on[name]}

    def _check_groups(self) -> None:
        if not self.groups:
            raise UserError("sweep: nothing is left to train")
        for name in self._settings.lambdas:
            if not any(name in group.axes for group in self.groups):
                tried = ", ".join(f"{group.run} at {group.pairs} training pairs" for group in self.groups)
                raise UserError(
                    f"sweep.lambdas.{name} has no effect, since there is no loss term '{name}' in {tried}; "
                    "remove it, or sweep a run or a number of pairs that has that term"
                )

    def _seeds(self, config: RunConfig) -> list[tuple[int, int]]:
        seeds, draws = self._settings.seeds, self._settings.pair_seeds
        if not isinstance(config.pairs, int) or config.pairs == 0:  # There is nothing to draw.
            draws = (config.pair_seed,)
        if seeds and not draws:
            return [(seed, seed) for seed in sorted(seeds)]
        return sorted(itertools.product(seeds or [config.seed], draws or [config.pair_seed]))

    def _trial(self, group: Group, setting: Setting, seed: int, pair_seed: int) -> Trial:
        config = group.config.changed({"lambdas": dict(setting), "seed": seed, "pair_seed": pair_seed})
        parts = [f"{name}={weight:g}" for name, weight in setting]
        parts += [f"seed={seed}", *([f"pair_seed={pair_seed}"] if self._settings.pair_seeds else [])]
        work = self._site.plan(" ".join([group.run, f"pairs={group.pairs}", *parts]), config)
        return Trial(work, dict(setting), Curve.load(work, group.metric))

    def _advance(self, group: Group) -> None:
        """Propose settings and set the trials' budgets, as far as the group's scores so far allow."""
        config, proposals = group.config, self._proposals[group.name]
        validations = min(config.validations, config.steps or config.validations)
        rungs = rungs_of(validations) if self._settings.early_stopping else []
        first_budget = rungs[0] if rungs else TO_THE_END

        def curves() -> dict[Setting, list[Curve]]:
            return {setting: [trial.curve for trial in trials] for setting, trials in group.candidates.items()}

        while not proposals.exhausted:
            ranks = {setting: own for setting, seeds in curves().items() if (own := rank(seeds, first_budget))}
            if len(ranks) < len(group.candidates):
                for trial in group.trials:
                    trial.budget = first_budget
                return
            proposals.propose(ranks)
            for setting in proposals.settings:
                if setting not in group.candidates:
                    group.candidates[setting] = [self._trial(group, setting, *seeds) for seeds in self._seeds(config)]
        verdict = compete(curves(), rungs)
        group.winner, contenders = verdict.winner, set(verdict.contenders)
        for setting, trials in group.candidates.items():
            for trial in trials:
                trial.budget, trial.contending = verdict.budgets[setting], setting in contenders

    @property
    def trials(self) -> list[Trial]:
        return [trial for group in self.groups for trial in group.trials]

    @property
    def done(self) -> bool:
        """Whether nothing more can be trained. Every group then has a winner, unless there are `faults`."""
        return not any(trial.state in ("waiting", "running") for trial in self.trials)

    @property
    def faults(self) -> list[str]:
        """The trials that could not run. A winner chosen without them might be the wrong one."""
        return [f"{trial.work.name}: {trial.fault}" for trial in self.trials if trial.fault and trial.error]

    def take(self) -> Trial | None:
        """A trial to start, from the first group that has one. Groups then end in turn, and few trials are paused."""
        running = {trial.work.fingerprint for trial in self.trials if trial.running}
        for trial in self.trials:
            if trial.state == "waiting" and trial.work.fingerprint not in running:
                trial.running = True
                return trial
        return None

    def end(self, trial: Trial, error: str = "", lasting: bool = True) -> None:
        """Note that a trial has returned. An error that is not `lasting` is forgotten, and tried again next time."""
        curve = Curve.load(trial.work, trial.curve.metric)
        if error and lasting:
            curve.error = error
            curve.save(trial.work)
        elif not curve.reached(trial.budget):
            trial.fault = error or "it was interrupted"
        trial.running = False
        for group in self.groups:  # Two runs with the same settings have the same trials.
            if same := [other for other in group.trials if other.work.fingerprint == trial.work.fingerprint]:
                for other in same:
                    other.curve = curve
                self._advance(group)


def _unordered(settings: SweepConfig) -> list[Any]:
    """The sweep's settings, the same in whatever order keys and values were written."""

    def normalised(value: Any) -> Any:
        return sorted(value, key=str) if isinstance(value, list) else value

    dumped = settings.model_dump(mode="json", exclude={"settings"})  # Those are in the runs' fingerprints.
    dumped["lambdas"] = [(name, normalised(axis)) for name, axis in dumped["lambdas"].items()]
    return [(key, normalised(value)) for key, value in dumped.items()]
