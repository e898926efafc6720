"""What a worker reads: shards and pretrained weights, either in the workspace or staged once on shared storage."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from ...components.backbones import weights
from ..files.folders import replacing
from ..files.storage import Storage
from .identity import ShardIndex

_STAGED = "staged"


@dataclass(frozen=True)
class Inputs:
    """The location of a run's shards and pretrained weights."""

    data_hash: str
    shards: Path | None = None
    """The shards' folder on this machine. If it is None, the shards and weights are staged in storage."""
    weights: tuple[str, ...] = ()
    """The names of the pretrained weights to stage."""

    def stage(self, storage: Storage) -> None:
        """Copy the shards and weights to storage, unless they are there already."""
        assert self.shards
        if not storage.exists(f"{self._shards_key}.{_STAGED}"):
            storage.upload(self.shards, self._shards_key)
            storage.write(f"{self._shards_key}.{_STAGED}", b"")
        for name in self.weights:
            key = f"weights/{name}/{weights.FILE}"
            if not storage.exists(key):
                storage.write(key, weights.fetch(name))

    def index(self, storage: Storage) -> ShardIndex:
        """Read the shards' manifest and indexes, without copying their archives to this machine."""
        if self.shards:
            return ShardIndex.load(self.shards)
        with tempfile.TemporaryDirectory() as folder:
            for name in storage.files(self._shards_key):
                if name.endswith(".json"):
                    Path(folder, name).write_bytes(storage.read(f"{self._shards_key}/{name}"))
            return ShardIndex.load(Path(folder))

    def localise(self, storage: Storage) -> Path:
        """Return the shards' folder on this machine. Staged inputs are copied to each node's cache once."""
        if self.shards:
            return self.shards
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "fewpair")
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "lock"):
            for key in (self._shards_key, *(f"weights/{name}" for name in self.weights)):
                if not (cache / key).exists():
                    with replacing(cache / key, internal=True) as folder:
                        storage.download(key, folder)
        os.environ[weights.FOLDER_VARIABLE] = str(cache / "weights")
        return cache / self._shards_key

    @property
    def _shards_key(self) -> str:
        return f"shards/{self.data_hash}"
