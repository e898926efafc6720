"""One trial: a setting of the λs with one seed, and how it trains until its budget is used."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..runs.checkpoints import Checkpoints
from ..runs.history import Event, OnEvent
from ..runs.training_run import TrainingRun
from .curve import Curve

State = Literal["waiting", "running", "paused", "finished", "stopped", "failed"]


@dataclass
class Trial:
    """A training run in a sweep, with its scores so far and its budget."""

    run: TrainingRun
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
        """The state that follows from its scores and budget. A `paused` trial may resume; a `stopped` one lost."""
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
        """The best validation score within its budget."""
        return self.curve.best(self.budget)

    @property
    def step(self) -> int | None:
        """Its last step if it finished, and otherwise that of the last validation that counts."""
        if self.state == "finished":
            return self.curve.last_step
        return max((step for step, _ in self.curve.within(self.budget)), default=None)

    def train(self, fit: Callable[[OnEvent], None], on_event: OnEvent) -> None:
        """Train until the budget is used, storing each validation score. `fit` runs the workers and reports events.

        Once the budget is used, the workers are asked to save a checkpoint and return, which they do within about a
        second. They are never killed: a Ray Train run that is stopped from outside can keep its CPUs.
        """
        checkpoints = Checkpoints(self.run.storage, self.run.fingerprint)
        with self.run.lock():
            curve = Curve.load(self.run, self.curve.metric)
            if curve.reached(self.budget):  # Another workspace on this storage got there first.
                return

            def record(event: Event) -> None:
                if curve.add(event.step, event.metrics):
                    curve.save(self.run)
                    if curve.reached(self.budget):
                        checkpoints.interrupt()
                on_event(event)

            try:
                fit(record)
            finally:
                checkpoints.withdraw_interrupt()

    def discard_checkpoint(self) -> None:
        """Delete the checkpoint of a trial that will not resume."""
        checkpoints = Checkpoints(self.run.storage, self.run.fingerprint)
        if checkpoints.exist():
            with self.run.lock():
                checkpoints.remove()
