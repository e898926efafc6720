"""A piece of training work, and the files that it leaves in storage under its fingerprint."""

import csv
import hashlib
import io
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ...components.data.shards import Manifest
from ...components.errors import UserError
from ...components.inference.translator import DESCRIPTION, WEIGHTS
from ...components.models.config import RunConfig
from ...components.models.table import MODELS
from ...components.stored import digest, read_json, write_json
from ...components.training.loop import Report, Training
from ...components.training.setup import build_model
from ..files.locks import exclusive
from ..files.storage import Storage
from ..settings.params import Compute
from .checkpoints import Checkpoints
from .identity import Identity
from .inputs import Inputs

RECORD, HISTORY, MODEL = "run.json", "history.csv", "model"


class Event(NamedTuple):
    """A report as it travels from a worker to the driver. Pictures are PNG files, by route."""

    step: int
    steps: int
    metrics: dict[str, float]
    pictures: dict[str, bytes]


@dataclass(frozen=True)
class TrainingRun:
    name: str
    identity: Identity
    config: RunConfig
    manifest: Manifest
    inputs: Inputs
    storage: Storage
    compute: Compute

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.identity)

    @property
    def key(self) -> str:
        return f"runs/{self.fingerprint}"

    @property
    def finished(self) -> bool:
        return self.storage.exists(f"{self.key}/{RECORD}")

    def claim(self) -> AbstractContextManager[None]:
        """Wait for any other process that is doing this work. It may be `finished` afterwards."""
        return exclusive(self.storage, self.fingerprint, self.name)

    def run(
        self,
        device: torch.device,
        send: Callable[[Event], None],
        rank: int = 0,
        workers: int = 1,
    ) -> None:
        """Be one worker, from the last checkpoint to the end, or until it is asked to save and stop."""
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
        for report in training.run(checkpoints.interrupted):
            if rank == 0 and report.metrics:
                send(self._publish(report))
            if report.checkpoint_due and report.step < report.steps:
                checkpoints.save(training, rank)
                if training.on_any_rank(checkpoints.interrupted()):
                    return
        if rank == 0:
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
            checksum = _sha256(Path(scratch, MODEL, WEIGHTS))
        record = {
            "fingerprint": self.fingerprint,
            "data_hash": self.inputs.data_hash,
            "settings": self.config.model_dump(mode="json") | {"lambdas": model.lambdas, "steps": model.steps},
            **training.summary(),
            "weights_sha256": checksum,
            "identity": self.identity,
        }
        self.storage.write(f"{self.key}/{RECORD}", json.dumps(record, indent=2).encode())

    def record(self) -> dict[str, Any]:
        """The record of finished work. It holds for today's shards, whatever else they held when it was trained."""
        record: dict[str, Any] = json.loads(self.storage.read(f"{self.key}/{RECORD}"))
        return record | {"data_hash": self.inputs.data_hash}

    def fetch_model(self, folder: Path) -> None:
        """Copy the finished model to `folder`, and bring up to date what its fingerprint leaves out."""
        self.storage.download(f"{self.key}/{MODEL}", folder)
        if _sha256(folder / WEIGHTS) != self.record()["weights_sha256"]:
            raise UserError(
                f"the stored weights of {self.name} are damaged. To train again, delete {self.storage.path(self.key)}"
            )
        description, manifest = read_json(folder / DESCRIPTION), self.manifest.model_dump(mode="json")
        for name, modality in description["modalities"].items():
            if "classes" in modality:
                modality["classes"] = manifest["modalities"][name]["classes"]
        if not description["native"]:
            description["originals"] = manifest["originals"]
        write_json(folder / DESCRIPTION, description)

    def adopt(self, folder: Path) -> None:
        """If a run's results folder holds this very work and storage does not, as after `dvc pull`, store it."""
        if self.finished or not all((folder / name).is_file() for name in (RECORD, HISTORY)):
            return
        record = read_json(folder / RECORD)
        if record["fingerprint"] == self.fingerprint and _sha256(folder / MODEL / WEIGHTS) == record["weights_sha256"]:
            for name in (f"{MODEL}/{DESCRIPTION}", f"{MODEL}/{WEIGHTS}", HISTORY, RECORD):
                self.storage.write(f"{self.key}/{name}", folder / name)

    @property
    def local_weights(self) -> Path | None:
        """The finished weights' file, if storage is a folder."""
        return Path(self.storage.path(f"{self.key}/{MODEL}/{WEIGHTS}")) if self.storage.is_local else None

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


def _sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_history(path: Path, history: list[tuple[int, dict[str, float]]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["step", *sorted({name for _, metrics in history for name in metrics})])
        writer.writeheader()
        writer.writerows({"step": step, **metrics} for step, metrics in history)


def read_history(text: str) -> list[tuple[int, dict[str, float]]]:
    rows = csv.DictReader(io.StringIO(text))
    return [(int(row.pop("step")), {name: float(value) for name, value in row.items() if value}) for row in rows]
