"""Asynchronous successive halving (ASHA): at each rung, a trial goes on only if it is in the better half so far.

The trial asks and then ends itself. A Ray Train run that Tune stops from outside can keep its CPUs, and stall the
sweep. The rungs' scores are in storage, where they outlive a crash.
"""

from dataclasses import dataclass
from statistics import median

from ...components.evaluation.scoring import lower_is_better
from ..storage import Storage
from ..work import Event

RUNGS = (0.25, 0.5)
"""Shares of a trial's steps. The first validation at or past each one counts."""


@dataclass(frozen=True)
class Halving:
    storage: Storage
    key: str
    """Trials with the same key are compared."""
    trial: str
    metric: str

    def enter(self, event: Event) -> str | None:
        """If this is the trial's validation at a rung, record its score there and return the rung's key."""
        score = event.metrics.get(f"val/{self.metric}")
        passed = [rung for rung in RUNGS if rung * event.steps <= event.step < event.steps]
        if score is None or not passed:
            return None
        rung = f"{self.key}/{passed[-1]}"
        own = [name for name in self.storage.files(rung) if name.startswith(self.trial)]
        if not own:
            self.storage.write(f"{rung}/{self.trial}-{event.step}", repr(score).encode())
        return rung if own in ([], [f"{self.trial}-{event.step}"]) else None

    def is_hopeless(self, event: Event) -> bool:
        if (rung := self.enter(event)) is None:
            return False
        others = [
            float(self.storage.read(f"{rung}/{n}")) for n in self.storage.files(rung) if not n.startswith(self.trial)
        ]
        sign = -1 if lower_is_better(self.metric) else 1
        return bool(others) and sign * event.metrics[f"val/{self.metric}"] < sign * median(others)
