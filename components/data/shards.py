"""The shard format: WebDataset archives of `.npy` members, an index of their byte offsets, and a manifest."""

import hashlib
import io
import json
import tarfile
import zlib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from ..errors import UserError
from ..modalities import AnyModality
from ..settings import Size, SizeOrNative, parse
from ..stored import digest, read_json, read_versioned, write_json

FORMAT = 1
MANIFEST = "manifest.json"
TILE = "//"
"""Parts a scene's name from the place of one of its tiles."""
SHARD_BYTES = 256 * 2**20


class Entry(NamedTuple):
    """One scene in a split's index."""

    name: str
    shard: str
    members: dict[str, tuple[int, int, int]]
    """For each modality: byte offset, length and CRC-32."""

    @property
    def scene(self) -> str:
        """The name of the scene that it is, or is a tile of."""
        return self.name.partition(TILE)[0]


class Split(BaseModel):
    groups: dict[str, int]
    """How many scenes have each set of modalities. A scene that is stored as tiles counts once."""
    shards: dict[str, str]
    """The SHA-256 of each archive."""


class Manifest(BaseModel):
    format: int = FORMAT
    size: Size
    originals: SizeOrNative | None = None
    """The median size of the training files, or native if they were not resized."""
    modalities: dict[str, AnyModality]
    splits: dict[str, Split]
    notes: list[str] = []

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).is_file():
            raise UserError(f"there are no shards in {folder}; run `fewpair prepare` first")
        return parse(cls, read_versioned(folder / MANIFEST, FORMAT), str(folder / MANIFEST))

    @property
    def data_hash(self) -> str:
        return digest(self.model_dump(mode="json", exclude={"notes", *([] if self.originals else ["originals"])}))


def encode(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(pixels), allow_pickle=False)
    return buffer.getvalue()


def read_index(folder: Path, split: str) -> list[Entry]:
    return [Entry(*row) for row in read_json(folder / f"{split}.index.json")]


def read_member(folder: Path, entry: Entry, modality: str) -> np.ndarray:
    offset, length, checksum = entry.members[modality]
    path = folder / Path(entry.shard).name
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(length)
    if len(data) != length or zlib.crc32(data) != checksum:
        raise UserError(f"{path} is damaged at scene '{entry.name}'; run `fewpair prepare` again")
    return np.load(io.BytesIO(data), allow_pickle=False)


class SplitWriter:
    """Writes one split's archives and index. The same scenes always give the same bytes."""

    def __init__(self, folder: Path, split: str, shard_bytes: int = SHARD_BYTES) -> None:
        self._folder, self._split, self._shard_bytes = folder, split, shard_bytes
        self._entries: list[Entry] = []
        self._hashes: dict[str, str] = {}
        self._file: BinaryIO | None = None

    def add(self, name: str, members: Mapping[str, bytes]) -> None:
        from webdataset import TarWriter

        if self._file is None:
            self._file = (self._folder / f"{self._split}-{len(self._hashes):05d}.tar").open("w+b")
            self._writer = TarWriter(self._file, encoder=False, mtime=0, user="", group="")
        # WebDataset ends a key at its first dot, so the key is a number and the name is metadata.
        key = f"{len(self._entries):08d}"
        self._writer.write({"__key__": key, "json": json.dumps({"name": name}).encode()})
        places = {}
        for modality, data in sorted(members.items()):
            self._writer.write({"__key__": key, f"{modality}.npy": data})
            padded = len(data) + -len(data) % tarfile.BLOCKSIZE
            places[modality] = (self._writer.tarstream.offset - padded, len(data), zlib.crc32(data))
        self._entries.append(Entry(name, Path(self._file.name).name, places))
        if self._writer.tarstream.offset >= self._shard_bytes:
            self.close()

    def close(self) -> None:
        """End the current archive, if one is open."""
        if self._file is not None:
            self._writer.close()
            self._file.close()
            path = Path(self._file.name)
            with path.open("rb") as file:
                self._hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
            self._file = None

    def finish(self) -> Split:
        self.close()
        write_json(self._folder / f"{self._split}.index.json", self._entries, indent=None)
        groups = Counter({entry.scene: "+".join(entry.members) for entry in self._entries}.values())
        return Split(groups=dict(sorted(groups.items())), shards=self._hashes)
