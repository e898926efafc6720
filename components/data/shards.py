"""The shard format: WebDataset archives of `.npy` members, an index of their byte offsets, and a manifest."""

import io
import json
import math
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
from ..stored import digest, read_json, read_versioned, sha256, write_json

FORMAT = 1
MANIFEST = "manifest.json"
TILE = "//"
"""Separates a scene's name from a tile's corner, as in `scene//top,left`."""
SHARD_BYTES = 256 * 2**20


class Entry(NamedTuple):
    """One sample in a split's index: a scene, or a tile of one."""

    name: str
    shard: str
    members: dict[str, tuple[int, int, int]]
    """For each modality: byte offset, length and CRC-32."""

    @property
    def scene(self) -> str:
        """The name of the scene that it is, or is a tile of."""
        return self.name.partition(TILE)[0]


class Split(BaseModel):
    """What the manifest records about one split."""

    groups: dict[str, int]
    """How many scenes have each set of modalities. A scene that is stored as tiles counts once."""
    shards: dict[str, str]
    """The SHA-256 of each archive."""


class Manifest(BaseModel):
    """The contents of `manifest.json`, which describes a folder of shards."""

    format: int = FORMAT
    size: Size
    """The height and width of the stored samples."""
    originals: SizeOrNative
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
        """A hash that changes whenever the stored data does."""
        return digest(self.model_dump(mode="json", exclude={"notes"}))


def encode(pixels: np.ndarray) -> bytes:
    """Return an array as the bytes of a `.npy` file."""
    buffer = io.BytesIO()
    np.save(buffer, np.ascontiguousarray(pixels), allow_pickle=False)
    return buffer.getvalue()


def read_index(folder: Path, split: str) -> list[Entry]:
    return [Entry(*row) for row in read_json(folder / f"{split}.index.json")]


def read_member(folder: Path, entry: Entry, modality: str) -> np.ndarray:
    """Read one modality of one sample as (H, W, C), and verify its checksum."""
    offset, length, checksum = entry.members[modality]
    path = folder / Path(entry.shard).name
    with path.open("rb") as file:
        file.seek(offset)
        data = file.read(length)
    if len(data) != length or zlib.crc32(data) != checksum:
        raise UserError(f"{path} is damaged at scene '{entry.name}'; run `fewpair prepare` again")
    return np.load(io.BytesIO(data), allow_pickle=False)


def _round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple


class SplitWriter:
    """Writes one split's archives and index. The same scenes always give the same bytes."""

    def __init__(self, folder: Path, split: str, shard_bytes: int = SHARD_BYTES) -> None:
        self._folder, self._split, self._shard_bytes = folder, split, shard_bytes
        self._entries: list[Entry] = []
        self._hashes: dict[str, str] = {}
        self._file: BinaryIO | None = None

    def add(self, name: str, members: Mapping[str, bytes]) -> None:
        """Append a sample. `members` has each modality's `.npy` bytes."""
        from webdataset import TarWriter

        if self._file is None:
            self._file = (self._folder / f"{self._split}-{len(self._hashes):05d}.tar").open("w+b")
            self._writer = TarWriter(self._file, encoder=False, mtime=0, user="", group="")
        # WebDataset ends a key at its first dot, so the key is a number and the name is metadata.
        key = f"{len(self._entries):08d}"
        self._writer.write({"__key__": key, "json": json.dumps({"name": name}).encode()})
        locations = {}
        for modality, data in sorted(members.items()):
            self._writer.write({"__key__": key, f"{modality}.npy": data})
            # The archive now ends with this member's data, padded to whole tar blocks.
            offset = self._writer.tarstream.offset - _round_up(len(data), tarfile.BLOCKSIZE)
            locations[modality] = (offset, len(data), zlib.crc32(data))
        self._entries.append(Entry(name, Path(self._file.name).name, locations))
        if self._writer.tarstream.offset >= self._shard_bytes:
            self.close()

    def close(self) -> None:
        """End the current archive, if one is open."""
        if self._file is not None:
            self._writer.close()
            self._file.close()
            path = Path(self._file.name)
            self._hashes[path.name] = sha256(path)
            self._file = None

    def finish(self) -> Split:
        """End the last archive, write the index, and return the split's record for the manifest."""
        self.close()
        write_json(self._folder / f"{self._split}.index.json", self._entries, indent=None)
        group_by_scene = {entry.scene: "+".join(entry.members) for entry in self._entries}
        groups = Counter(group_by_scene.values())
        return Split(groups=dict(sorted(groups.items())), shards=self._hashes)
