"""A folder or an S3 prefix that outlives a stage's outputs, and that every node of a cluster can reach."""

import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pyarrow import fs

from ...components.errors import UserError


@dataclass(frozen=True)
class Storage:
    """Files by key, where a key is a path below `location`."""

    location: str
    """An absolute path, or a URI that pyarrow knows."""

    def __getstate__(self) -> dict[str, Any]:
        return {"location": self.location}  # Each process connects with its own credentials.

    @cached_property
    def _opened(self) -> tuple[fs.FileSystem, str]:
        """The file system, and the path of `location` in it."""
        if "://" not in self.location:
            return fs.LocalFileSystem(), self.location
        try:
            system, path = fs.FileSystem.from_uri(self.location)
        except (OSError, ValueError) as error:
            raise UserError(f"compute.storage: {self.location} cannot be opened: {error}") from None
        return system, path.rstrip("/")

    @property
    def system(self) -> fs.FileSystem:
        return self._opened[0]

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, fs.LocalFileSystem)

    def path(self, key: str) -> str:
        return f"{self._opened[1]}/{key}"

    def exists(self, key: str) -> bool:
        return bool(self.system.get_file_info(self.path(key)).type != fs.FileType.NotFound)

    def files(self, key: str) -> list[str]:
        """List the files below a key, relative to it. Files that are still being written are left out."""
        found = self.system.get_file_info(fs.FileSelector(self.path(key), allow_not_found=True, recursive=True))
        names = (info.path.removeprefix(self.path(key) + "/") for info in found if info.is_file)
        return sorted(name for name in names if not name.endswith(".partial"))

    def read(self, key: str) -> bytes:
        with self.system.open_input_stream(self.path(key), compression=None) as stream:
            return bytes(stream.read())

    def write(self, key: str, content: bytes | Path) -> None:
        """Write bytes, or copy a local file. Readers see all of the file or none of it."""
        target = self.path(key)
        if not self.is_local:  # An object store shows a file only once it is whole.
            self._write_to(target, content)
            return
        self.system.create_dir(str(Path(target).parent))
        partial = f"{target}.{uuid.uuid4().hex}.partial"
        try:
            self._write_to(partial, content)
            self.system.move(partial, target)
        finally:
            Path(partial).unlink(missing_ok=True)

    def _write_to(self, path: str, content: bytes | Path) -> None:
        if isinstance(content, Path):
            fs.copy_files(str(content.resolve()), path, fs.LocalFileSystem(), self.system)
        else:
            with self.system.open_output_stream(path, compression=None) as stream:
                stream.write(content)

    def upload(self, folder: Path, key: str) -> None:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            self.write(f"{key}/{path.relative_to(folder).as_posix()}", path)

    def download(self, key: str, folder: Path) -> None:
        for name in self.files(key):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            fs.copy_files(self.path(f"{key}/{name}"), str(folder / name), self.system, fs.LocalFileSystem())

    def remove_file(self, key: str) -> None:
        self.system.delete_file(self.path(key))

    def remove(self, key: str) -> None:
        """Remove a folder with all its files, if it exists."""
        if self.exists(key):
            self.system.delete_dir(self.path(key))
