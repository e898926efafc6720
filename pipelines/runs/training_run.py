"""A training run, and the files that it leaves in storage under its fingerprint."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...components.data.shards import Manifest
from ...components.errors import UserError
from ...components.inference.folder import DESCRIPTION, WEIGHTS
from ...components.models.config import RunConfig
from ...components.stored import digest, read_json, sha256, write_json
from ..files.locks import exclusive
from ..files.storage import Storage
from ..settings.params import Compute
from .history import Event, History, read_history
from .identity import Identity
from .inputs import Inputs

RECORD = "run.json"
HISTORY = "history.csv"
MODEL = "model"


@dataclass(frozen=True)
class TrainingRun:
    """One model to train: a run of `params.yaml` or a sweep's trial. `RunContext.plan` makes it; `worker` trains it."""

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
        """The run's folder in storage."""
        return f"runs/{self.fingerprint}"

    @property
    def finished(self) -> bool:
        return self.storage.exists(f"{self.key}/{RECORD}")

    def lock(self) -> AbstractContextManager[None]:
        """Hold the run's lock. If another process held it first, the run may be `finished` by then."""
        return exclusive(self.storage, self.fingerprint, self.name)

    def record(self) -> dict[str, Any]:
        """Return the finished run's `run.json`, with the data hash of the current shards.

        The shards may have changed since training, but only in scenes that this run does not read.
        """
        record: dict[str, Any] = json.loads(self.storage.read(f"{self.key}/{RECORD}"))
        return record | {"data_hash": self.inputs.data_hash}

    def history(self) -> History:
        """Return the finished run's metrics."""
        return read_history(self.storage.read(f"{self.key}/{HISTORY}").decode())

    def fetch_model(self, folder: Path) -> None:
        """Copy the finished model to `folder`, and check its weights.

        The class names and the original image size are not in the fingerprint, so they come from the current shards.
        """
        self.storage.download(f"{self.key}/{MODEL}", folder)
        if not _has_recorded_weights(folder, self.record()):
            raise UserError(
                f"the stored weights of {self.name} are damaged. To train again, delete {self.storage.path(self.key)}"
            )
        description = read_json(folder / DESCRIPTION)
        manifest = self.manifest.model_dump(mode="json")
        for name, modality in description["modalities"].items():
            if "classes" in modality:
                modality["classes"] = manifest["modalities"][name]["classes"]
        if not description["native"]:
            description["originals"] = manifest["originals"]
        write_json(folder / DESCRIPTION, description)

    def import_results(self, folder: Path) -> None:
        """Copy a results folder into storage, if it holds this very run and storage lacks it, as after `dvc pull`."""
        if self.finished or not all((folder / name).is_file() for name in (RECORD, HISTORY)):
            return
        record = read_json(folder / RECORD)
        if record["fingerprint"] == self.fingerprint and _has_recorded_weights(folder / MODEL, record):
            for name in (f"{MODEL}/{DESCRIPTION}", f"{MODEL}/{WEIGHTS}", HISTORY, RECORD):
                self.storage.write(f"{self.key}/{name}", folder / name)

    @property
    def local_weights(self) -> Path | None:
        """The file of the finished weights, or None if storage is not a folder."""
        if not self.storage.is_local:
            return None
        return Path(self.storage.path(f"{self.key}/{MODEL}/{WEIGHTS}"))

    def store_pictures(self, event: Event) -> None:
        """Store an event's sample outputs, so that `replay` finds them."""
        for route, png in event.pictures.items():
            self.storage.write(f"{self.key}/pictures/{event.step}/{route}.png", png)

    def replay(self, history: History, steps: int) -> Iterator[Event]:
        """Yield an event for each step of `history`, with the sample outputs that were stored for it."""
        stored = [name.split("/") for name in self.storage.files(f"{self.key}/pictures")]
        for step, metrics in history:
            names = [name for folder, name in stored if folder == str(step)]
            pictures = {Path(name).stem: self.storage.read(f"{self.key}/pictures/{step}/{name}") for name in names}
            yield Event(step, steps, metrics, pictures)

    def events(self) -> Iterator[Event]:
        """Yield all events of the finished run."""
        history = self.history()
        last_step, _ = history[-1]
        return self.replay(history, last_step)


def _has_recorded_weights(model_folder: Path, record: dict[str, Any]) -> bool:
    weights = model_folder / WEIGHTS
    return weights.is_file() and sha256(weights) == record["weights_sha256"]
