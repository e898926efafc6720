"""Write files where the user asks, and never over the user's own work.

For each output folder there is a record of the names and SHA-256 hashes of the files that fewpair wrote there.
A file is fewpair's only while its content is in that record. An edited or moved output is the user's.
The records are in the user's state folder, so that an output folder holds nothing but outputs.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from ...components.data.scenes import match_key
from ...components.errors import UserError, listing
from ...components.modalities.files import is_picture
from ...components.stored import digest
from .folders import scratch_beside


def record_of(folder: Path) -> Path:
    """Lines of JSON, each `[name, sha256]`. A line is added before its file takes its place, so a kill loses none."""
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "fewpair", "outputs", digest(str(folder.resolve())))


class Outputs:
    """The files that one command will write. Creating it checks them all, and writes nothing."""

    def __init__(self, paths: Collection[Path], inputs: Iterable[Path], overwrite: bool) -> None:
        """`overwrite` allows replacing the user's files. `inputs` are never replaced."""
        self._overwrite = overwrite
        self._inputs = {_identity(path) for path in inputs if path.exists()}
        self._records = {folder: _read_record(folder) for folder in {path.parent for path in paths}}
        self._scratch: dict[Path, Path] = {}
        self._stack = ExitStack()
        for path in paths:
            if path.exists() and _identity(path) in self._inputs:
                raise UserError(f"{path} is an input, and would be overwritten; choose another output")
            if path.is_dir():
                raise UserError(f"{path} is a folder; choose another output")
        if overwrite:
            return
        if taken := [str(path) for path in paths if self._is_users(path)]:
            raise UserError(
                "these files are not fewpair's outputs, or were edited since. Nothing was written. "
                f"Choose another output, or replace them with --overwrite:{listing(taken, limit=10)}"
            )
        if namesakes := self._namesakes(paths):
            raise UserError(
                "outputs would lie beside these files of the same name, and could be taken for them. Nothing was "
                f"written. Choose another output, or allow it with --overwrite:{listing(namesakes, limit=10)}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """A temporary file name. What is written there takes the place of `path` only if all goes well.

        A link at `path` is replaced, and the file that it led to stays as it is.
        """
        fresh = self._scratch_in(path.parent) / path.name
        yield fresh
        with fresh.open("rb+") as file:
            os.fsync(file.fileno())
        if not self._overwrite and self._is_users(path):
            raise UserError(f"{path} was changed while fewpair ran, and is kept")
        entry, record = (path.name, _sha256(fresh)), self._records[path.parent]
        if entry not in record:
            _add_to_record(path.parent, entry)
            record.add(entry)
        fresh.replace(path)

    def _scratch_in(self, folder: Path) -> Path:
        """One scratch folder serves all files of a folder, and only the latest folder's is kept."""
        if folder not in self._scratch:
            self._stack.close()
            self._scratch = {}
            self._scratch[folder] = self._stack.enter_context(scratch_beside(folder / "fewpair"))
        return self._scratch[folder]

    def _is_users(self, path: Path) -> bool:
        """fewpair writes plain files alone, so a link is always the user's."""
        if not os.path.lexists(path):
            return False
        return path.is_symlink() or not path.is_file() or (path.name, _sha256(path)) not in self._records[path.parent]

    def _namesakes(self, paths: Collection[Path]) -> list[str]:
        """The user's pictures that differ from an output only in extension or case. Inputs do not count."""
        stems: dict[Path, set[str]] = defaultdict(set)
        for path in filter(is_picture, paths):
            stems[path.parent].add(match_key(path.stem))
        planned = set(paths)
        others = (other for folder in stems if folder.is_dir() for other in sorted(folder.iterdir()))
        return [
            str(other)
            for other in others
            if other not in planned and is_picture(other) and match_key(other.stem) in stems[other.parent]
            if not (other.exists() and _identity(other) in self._inputs) and self._is_users(other)
        ]


def _read_record(folder: Path) -> set[tuple[str, str]]:
    """It also refuses a folder that cannot hold outputs."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UserError(f"{nearest} is not a folder; choose another output")
    if not os.path.isfile(path := record_of(folder)):  # noqa: PTH113, as this is also false where it may not look
        return set()
    entries = set()
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError):
            name, sha256 = json.loads(line)
            entries.add((name, sha256))
    return entries


def _add_to_record(folder: Path, entry: tuple[str, str]) -> None:
    """Without a home to write in, the output goes unrecorded, and later counts as the user's."""
    path = record_of(folder)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps(entry))  # The line break ends any line that a kill cut short.


def _identity(path: Path) -> tuple[int, int]:
    """The same for all links to a file."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
