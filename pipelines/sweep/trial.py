"""One trial: a setting of the λs with one seed, and how it trains until its budget is used."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..runs.checkpoints import Checkpoints
from ..runs.work import Event, TrainingRun
from .curve import Curve

State = Literal["waiting", "running", "paused", "finished", "stopped", "failed"]
Send = Callable[[Event], None]


@dataclass
class Trial:
    work: TrainingRun
    lambdas: dict[str, float]
    curve: Curve
    budget: float = 0
    """How many validations it trains for. What it did beyond them counts for nothing."""
    contending: bool = True
    """Whether its budget may still grow."""
    running: bool = False
    fault: str = ""
    """An error of the machine, such as a lack of memory. It is not stored, so the next sweep tries again."""

    @property
    def state(self) -> State:
        if self.running:
            return "running"
        if not self.curve.reached(self.budget):
            return "failed" if self.curve.error or self.fault else "waiting"
        if self.curve.last_step is not None and len(self.curve.points) <= self.budget:
            return "finished"
        return "paused" if self.contending else "stopped"

    @property
    def ended(self) -> bool:
        return self.state in ("finished", "stopped", "failed")

    @property
    def error(self) -> str:
        return (self.fault or self.curve.error) if self.state == "failed" else ""

    @property
    def score(self) -> float | None:
        """The best on `val`."""
        return self.curve.best(self.budget)

    @property
    def step(self) -> int | None:
        """Its last step if it finished, and otherwise that of the last validation that counts."""
        if self.state == "finished":
            return self.curve.last_step
        return max((step for step, _ in self.curve.within(self.budget)), default=None)

    def train(self, run: Callable[[Send], None], send: Send) -> None:
        """Call `run`, which trains the work and passes on its events, and record the validation scores.

        Once the budget is used, the workers are asked to save a checkpoint and return, which they do within about a
        second. They are never killed: a Ray Train run that is stopped from outside can keep its CPUs.
        """
        work = self.work
        checkpoints = Checkpoints(work.storage, work.fingerprint)

        def record(event: Event) -> None:
            if curve.add(event.step, event.metrics):
                curve.save(work)
                if curve.reached(self.budget):
                    checkpoints.interrupt()
            send(event)

        with work.claim():
            curve = Curve.load(work, self.curve.metric)
            if curve.reached(self.budget):  # Another workspace on this storage got there first.
                return
            try:
                run(record)
            finally:
                checkpoints.withdraw_interrupt()

    def discard_checkpoint(self) -> None:
        work = self.work
        if work.storage.exists(f"checkpoints/{work.fingerprint}"):
            with work.claim():
                Checkpoints(work.storage, work.fingerprint).remove()
