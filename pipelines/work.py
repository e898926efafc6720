"""A piece of training work, and the files that it leaves in storage under its fingerprint."""

import csv
import io
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..components.models.config import RunConfig
from ..components.models.table import MODELS
from ..components.training.loop import Report, Training
from ..components.training.setup import build_model
from .checkpoints import Checkpoints
from .inputs import Inputs
from .params import Compute
from .storage import Storage

RECORD, HISTORY, MODEL = "run.json", "history.csv", "model"


class Event(NamedTuple):
    """A report as it travels from a worker to the driver. Pictures are PNG files, by route."""

    step: int
    steps: int
    metrics: dict[str, float]
    pictures: dict[str, bytes]


@dataclass(frozen=True)
class Work:
    name: str
    fingerprint: str
    config: RunConfig
    inputs: Inputs
    storage: Storage
    compute: Compute

    @property
    def key(self) -> str:
        return f"runs/{self.fingerprint}"

    @property
    def finished(self) -> bool:
        return self.storage.exists(f"{self.key}/{RECORD}")

    def run(
        self,
        device: torch.device,
        send: Callable[[Event], None],
        is_hopeless: Callable[[Event], bool] | None = None,
        rank: int = 0,
        workers: int = 1,
    ) -> None:
        """Be one worker, from the last checkpoint to the end, or until rank 0 finds the work hopeless."""
        shards = self.inputs.localise(self.storage)
        training = Training(
            build_model(MODELS[self.config.model], self.config, shards),
            shards,
            device,
            rank=rank,
            workers=workers,
            cache_bytes=int(self.compute.cache_gb * 2**30),
            checkpoint_seconds=self.compute.checkpoint_seconds,
        )
        checkpoints = Checkpoints(self.storage, self.fingerprint)
        checkpoints.restore(training)
        if rank == 0 and training.progress.history:  # Whatever the driver may have missed before a crash.
            for missed in self._events(training.progress.history, training.model.steps):
                send(missed)
        hopeless = False
        for report in training.run(checkpoints.interrupted):
            event = self._publish(report) if rank == 0 and report.metrics else None
            if event:
                send(event)
            if (
                is_hopeless
                and report.validated
                and (hopeless := training.on_any_rank(bool(event and is_hopeless(event))))
            ):
                break
            if report.checkpoint_due and report.step < report.steps:
                checkpoints.save(training, rank)
                if training.on_any_rank(checkpoints.interrupted()):
                    return
        if rank == 0:
            if not hopeless:
                self._finish(training)
            checkpoints.remove()

    def _publish(self, report: Report) -> Event:
        pictures = {}
        for route, picture in report.pictures.items():
            picture.save(buffer := io.BytesIO(), "PNG", compress_level=1)
            pictures[route] = buffer.getvalue()
            self.storage.write(f"{self.key}/pictures/{report.step}/{route}.png", pictures[route])
        return Event(report.step, report.steps, report.metrics, pictures)

    def _finish(self, training: Training) -> None:
        """Store the best weights and the history. The record goes last, and marks the work as finished."""
        model, progress = training.model, training.progress
        with tempfile.TemporaryDirectory() as scratch:
            training.best.save(Path(scratch, MODEL))
            _write_history(Path(scratch, HISTORY), progress.history)
            self.storage.upload(Path(scratch), self.key)
        record = {
            "fingerprint": self.fingerprint,
            "data_hash": self.inputs.data_hash,
            "settings": self.config.model_dump(mode="json") | {"lambdas": model.lambdas, "steps": model.steps},
            **training.summary(),
        }
        self.storage.write(f"{self.key}/{RECORD}", json.dumps(record, indent=2).encode())

    def record(self) -> dict[str, Any]:
        record: dict[str, Any] = json.loads(self.storage.read(f"{self.key}/{RECORD}"))
        return record

    def events(self) -> Iterator[Event]:
        """The reports of finished work, again."""
        history = read_history(self.storage.read(f"{self.key}/{HISTORY}").decode())
        return self._events(history, history[-1][0])

    def _events(self, history: list[tuple[int, dict[str, float]]], steps: int) -> Iterator[Event]:
        stored = [name.split("/") for name in self.storage.files(f"{self.key}/pictures")]
        for step, metrics in history:
            names = [name for folder, name in stored if folder == str(step)]
            pictures = {Path(name).stem: self.storage.read(f"{self.key}/pictures/{step}/{name}") for name in names}
            yield Event(step, steps, metrics, pictures)


def _write_history(path: Path, history: list[tuple[int, dict[str, float]]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["step", *sorted({name for _, metrics in history for name in metrics})])
        writer.writeheader()
        writer.writerows({"step": step, **metrics} for step, metrics in history)


def read_history(text: str) -> list[tuple[int, dict[str, float]]]:
    rows = csv.DictReader(io.StringIO(text))
    return [(int(row.pop("step")), {name: float(value) for name, value in row.items() if value}) for row in rows]
