"""A run's checkpoints in storage. A checkpoint is complete only once every rank has written its part."""

import tempfile
import time
from pathlib import Path

import torch.distributed as dist

from ...components.errors import UserError
from ...components.training.loop import Training
from ..files.storage import Storage

_COMPLETE = "complete"
"""An empty file that marks a checkpoint as complete."""
_POLL_SECONDS = 1


class Checkpoints:
    """Saves and restores a run's checkpoints, and carries the driver's request to save and stop."""

    def __init__(self, storage: Storage, fingerprint: str) -> None:
        self._storage = storage
        self._key = f"checkpoints/{fingerprint}"
        self._interrupt_key = f"interrupts/{fingerprint}"
        self._last_poll = time.monotonic()
        self._interrupted = False

    def interrupt(self) -> None:
        """Ask the workers, wherever they are, to save and stop."""
        self._storage.write(f"{self._interrupt_key}/request", b"")

    def withdraw_interrupt(self) -> None:
        self._storage.remove(self._interrupt_key)

    def interrupted(self) -> bool:
        """Return whether `interrupt` was called, in any process. Storage is polled once a second at most."""
        if not self._interrupted and time.monotonic() > self._last_poll + _POLL_SECONDS:
            self._last_poll = time.monotonic()
            self._interrupted = self._storage.exists(f"{self._interrupt_key}/request")
        return self._interrupted

    def restore(self, training: Training) -> None:
        """Load the newest complete checkpoint into `training`, if there is one."""
        markers = [name for name in self._storage.files(self._key) if name.endswith(f"/{_COMPLETE}")]
        if not markers:
            return
        newest = Path(max(markers)).parent  # Steps are padded with zeros, so their names sort in order.
        with tempfile.TemporaryDirectory() as folder:
            self._storage.download(f"{self._key}/{newest}", Path(folder))
            try:
                training.load(Path(folder))
            except UserError as error:
                raise UserError(f"{error}. To start the run again, delete {self._storage.path(self._key)}") from None

    def save(self, training: Training, rank: int) -> None:
        """Save a checkpoint, and then delete the older ones. All ranks must call this together."""
        step = f"{training.progress.step:012d}"
        with tempfile.TemporaryDirectory() as folder:
            training.save(Path(folder))
            self._storage.upload(Path(folder), f"{self._key}/{step}")
        if dist.is_initialized():
            dist.barrier()
        if rank == 0:
            self._storage.write(f"{self._key}/{step}/{_COMPLETE}", b"")
            for older in sorted({name.partition("/")[0] for name in self._storage.files(self._key)}):
                if older < step:
                    self._storage.remove(f"{self._key}/{older}")

    def exist(self) -> bool:
        return self._storage.exists(self._key)

    def remove(self) -> None:
        self._storage.remove(self._key)
