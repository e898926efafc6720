"""A run's checkpoints in storage. One counts only once every rank has written its part."""

import tempfile
import time
from pathlib import Path

import torch.distributed as dist

from ...components.errors import UserError
from ...components.training.loop import Training
from ..files.storage import Storage

_COMPLETE = "complete"


class Checkpoints:
    def __init__(self, storage: Storage, fingerprint: str) -> None:
        self._storage, self._key = storage, f"checkpoints/{fingerprint}"
        self._request, self._asked, self._interrupted = f"interrupts/{fingerprint}", time.monotonic(), False

    def interrupt(self) -> None:
        """Ask the workers, wherever they are, to save and stop."""
        self._storage.write(f"{self._request}/request", b"")

    def withdraw_interrupt(self) -> None:
        self._storage.remove(self._request)

    def interrupted(self) -> bool:
        """It asks storage once a second at most."""
        if not self._interrupted and time.monotonic() > self._asked + 1:
            self._asked, self._interrupted = time.monotonic(), self._storage.exists(f"{self._request}/request")
        return self._interrupted

    def restore(self, training: Training) -> None:
        """Load the newest, if there is one."""
        complete = [name for name in self._storage.files(self._key) if name.endswith(f"/{_COMPLETE}")]
        if complete:
            with tempfile.TemporaryDirectory() as folder:
                self._storage.download(f"{self._key}/{Path(max(complete)).parent}", Path(folder))
                try:
                    training.load(Path(folder))
                except UserError as error:
                    raise UserError(
                        f"{error}. To start the run again, delete {self._storage.path(self._key)}"
                    ) from None

    def save(self, training: Training, rank: int) -> None:
        """All ranks call this together. Older checkpoints go once the new one is whole."""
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

    def remove(self) -> None:
        self._storage.remove(self._key)
