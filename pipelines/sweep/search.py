"""Which trials a sweep runs, and which of them win. Outcomes live in storage, so a new search carries on an old one."""

import itertools
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from ...components.errors import UserError
from ...components.evaluation.scoring import lower_is_better
from ...components.models.config import RunConfig
from ...components.models.table import MODELS
from ...components.stored import digest
from ..console import say
from ..fingerprint import of_sweep
from ..params import Sweep
from ..planning import Site, check
from ..work import Work
from .config import MAX_TRIALS, Axis
from .halving import Halving
from .proposals import Lambdas, Proposals

State = Literal["waiting", "running", "finished", "stopped", "failed"]


@dataclass
class Trial:
    work: Work
    lambdas: Lambdas
    halving: Halving | None
    state: State = "waiting"
    score: float | None = None
    """The best on `val`."""
    step: int | None = None
    """How far it got."""
    error: str = ""
    lasting: bool = True
    """Whether its end is a result, as divergence is, and not a fault of the machine."""

    @property
    def ended(self) -> bool:
        return self.state not in ("waiting", "running")


@dataclass
class Group:
    """The trials of one run at one number of pairs. Only these compete with each other."""

    run: str
    config: RunConfig
    pairs: int
    metric: str | None
    proposals: Proposals
    candidates: list[list[Trial]] = field(default_factory=list)
    """For each setting of the λs, a trial for each seed."""
    told: set[int] = field(default_factory=set)
    chosen: list[Trial] | None = None

    @property
    def name(self) -> str:
        return f"{self.run}-{self.pairs}"

    def merit(self, trials: list[Trial]) -> float | None:
        """The mean score, signed so that more is better."""
        scores = [trial.score for trial in trials if trial.score is not None]
        return (-1 if lower_is_better(self.metric or "") else 1) * fmean(scores) if scores else None

    @property
    def winners(self) -> list[Trial]:
        return [trial for trial in self.chosen or () if trial.state == "finished"]


class Search:
    def __init__(self, sweep: Sweep, site: Site) -> None:
        self._settings, self._site = sweep.settings, site
        self.fingerprint = digest([of_sweep(sweep), site.inputs.data_hash])
        self.weights: set[str] = set()
        self._key = f"sweeps/{self.fingerprint}"
        self._trials: dict[tuple[str, str], Trial] = {}
        groups = [
            group
            for run, heaviest in sweep.heaviest().items()
            for group in self._groups(run, sweep.runs[run], heaviest, sweep.axes(run))
        ]
        self.groups = list({group.name: group for group in groups}.values())
        if not self.groups:
            raise UserError("sweep: nothing is left to train")
        self.size = sum(group.proposals.count * len(self._seeds(group.config)) for group in self.groups)
        if self.size > MAX_TRIALS:
            raise UserError(f"sweep: this makes {self.size} trials, and the limit is {MAX_TRIALS}")
        self._advance()

    def _groups(self, run: str, config: RunConfig, heaviest: RunConfig, axes: dict[str, Axis]) -> Iterator[Group]:
        settings, pair_use = self._settings, MODELS[config.model].pair_use
        if heaviest.label_encoding() != "onehot":  # A λ of 0 must not change the encoding as well.
            config = config.changed({"encoding": heaviest.label_encoding()})
        for pairs in [0] if pair_use == "none" else settings.pairs or [config.pairs]:
            if pairs == 0 and pair_use == "needed":
                say(f"{run} is left out at 0 pairs, since {config.model} cannot train without them")
                continue
            base = config.changed({"pairs": pairs})
            checked = check(self._site.plan(f"sweep of {run}", heaviest.changed({"pairs": pairs})))
            self.weights.update(checked.weights)
            proposals = Proposals(axes, settings.trials, self._site.storage, f"{self._key}/{run}-{checked.pairs}.json")
            if proposals.count > 1 and checked.metric is None:
                raise UserError(f"sweep: choosing λs for {run} takes validation pairs, and a `select` other than last")
            yield Group(run, base, checked.pairs, checked.metric, proposals)

    def _seeds(self, config: RunConfig) -> list[tuple[int, int]]:
        seeds, draws = self._settings.seeds, self._settings.pair_seeds
        if not isinstance(config.pairs, int) or config.pairs == 0:  # There is nothing to draw.
            draws = (config.pair_seed,)
        if seeds and not draws:
            return [(seed, seed) for seed in seeds]
        return list(itertools.product(seeds or [config.seed], draws or [config.pair_seed]))

    def _trial(self, group: Group, lambdas: Lambdas, seed: int, pair_seed: int) -> Trial:
        config = group.config.changed({"lambdas": lambdas, "seed": seed, "pair_seed": pair_seed})
        parts = [f"{name}={weight:g}" for name, weight in lambdas.items()]
        parts += [f"seed={seed}", *([f"pair_seed={pair_seed}"] if self._settings.pair_seeds else [])]
        work = self._site.plan(" ".join([group.run, f"pairs={group.pairs}", *parts]), config)
        if (known := self._trials.get((group.name, work.fingerprint))) is not None:
            return known
        halving = None
        if self._settings.early_stopping and group.metric and group.proposals.count > 1:
            key = f"{self._key}/rungs/{group.name}-{seed}-{pair_seed}"
            halving = Halving(self._site.storage, key, work.fingerprint, group.metric)
        trial = self._trials[group.name, work.fingerprint] = Trial(work, lambdas, halving)
        if work.finished:
            self._read_finished(trial)
            if halving:
                for event in work.events():
                    halving.enter(event)
        elif work.storage.exists(key := self._outcome_key(trial)):
            trial.state, trial.score, trial.step, trial.error = json.loads(work.storage.read(key))
        return trial

    def _outcome_key(self, trial: Trial) -> str:
        return f"{self._key}/ended/{trial.work.fingerprint}.json"

    @staticmethod
    def _read_finished(trial: Trial) -> None:
        record = trial.work.record()
        trial.state, trial.score, trial.step = "finished", record["best_score"], record["settings"]["steps"]

    def _advance(self) -> None:
        """Give each group a trial that waits, as far as the outcomes so far allow."""
        for group in self.groups:
            while group.chosen is None:
                for number, trials in enumerate(group.candidates):
                    if number not in group.told and all(trial.ended for trial in trials):
                        group.told.add(number)
                        failed = any(trial.state == "failed" for trial in trials)
                        group.proposals.tell(number, None if failed else group.merit(trials))
                if any(trial.state == "waiting" for trials in group.candidates for trial in trials):
                    break
                if len(group.candidates) < group.proposals.count:
                    lambdas = group.proposals.ask()
                    group.candidates.append(
                        [self._trial(group, lambdas, *seeds) for seeds in self._seeds(group.config)]
                    )
                elif len(group.told) == len(group.candidates):
                    self._choose(group)
                else:
                    break

    @staticmethod
    def _choose(group: Group) -> None:
        """The setting that failed least, was stopped least, and then scored best. Its stopped seeds run again in
        full, so that the spread over seeds is not that of the survivors."""

        def standing(trials: list[Trial]) -> tuple[int, int, float]:
            failed, stopped = (sum(trial.state == state for trial in trials) for state in ("failed", "stopped"))
            merit = group.merit(trials)
            return -failed, -stopped, -math.inf if merit is None else merit

        group.chosen = max(group.candidates, key=standing)
        for trial in group.chosen:
            if trial.state == "stopped":
                trial.state, trial.halving = "waiting", None

    @property
    def trials(self) -> list[Trial]:
        return list(self._trials.values())

    @property
    def done(self) -> bool:
        self._advance()
        return all(group.chosen is not None for group in self.groups) and all(trial.ended for trial in self.trials)

    @property
    def faults(self) -> list[str]:
        """The trials that could not run. A winner chosen without them might be the wrong one."""
        return [f"{trial.work.name}: {trial.error}" for trial in self.trials if not trial.lasting]

    def take(self) -> Trial | None:
        """A trial to start. The group with the fewest running goes first, so that later trials learn from earlier."""
        self._advance()
        queues = []
        for group in self.groups:
            trials = [trial for trials in group.candidates for trial in trials]
            running = sum(trial.state == "running" for trial in trials)
            queues += [(running, trial) for trial in trials if trial.state == "waiting"]
        if not queues:
            return None
        trial = min(queues, key=lambda queued: queued[0])[1]
        trial.state = "running"
        return trial

    def end(self, trial: Trial, error: str = "", lasting: bool = True) -> None:
        """Note that a trial has returned. An error that is not `lasting` is forgotten, and tried again next time."""
        if trial.work.finished:
            self._read_finished(trial)
            return
        trial.state, trial.error, trial.lasting = "failed" if error else "stopped", error, lasting
        if lasting:
            outcome = [trial.state, trial.score, trial.step, trial.error]
            trial.work.storage.write(self._outcome_key(trial), json.dumps(outcome).encode())
