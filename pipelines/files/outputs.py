"""Write files where the user asks, and never over the user's own work.

For each output folder there is a record of the names and SHA-256 hashes of the files that fewpair wrote there.
A file is fewpair's only while its content is in that record. An edited or moved output is the user's.
The records are in the user's state folder, so that an output folder holds nothing but outputs.
"""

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
from ...components.stored import digest, sha256
from .folders import scratch_beside


def record_of(folder: Path) -> Path:
    """Return the file that records an output folder's files, as lines of JSON `[name, sha256]`.

    A line is added before its output is moved into place, so a kill leaves no output unrecorded.
    """
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "fewpair", "outputs", digest(str(folder.resolve())))


class Outputs:
    """The files that one command will write. Creating it checks them all, and writes nothing."""

    def __init__(self, paths: Collection[Path], inputs: Iterable[Path], overwrite: bool) -> None:
        """`overwrite` allows replacing the user's files. `inputs` are never replaced."""
        self._overwrite = overwrite
        self._inputs = {_file_id(path) for path in inputs if path.exists()}
        self._records = {folder: _read_record(folder) for folder in {path.parent for path in paths}}
        self._scratch: dict[Path, Path] = {}
        self._stack = ExitStack()
        for path in paths:
            if self._is_input(path):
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
        if same_named := self._same_named_images(paths):
            raise UserError(
                "outputs would lie beside these files of the same name, and could be taken for them. Nothing was "
                f"written. Choose another output, or allow it with --overwrite:{listing(same_named, limit=10)}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path, whose file replaces `path` if the block succeeds.

        A link at `path` is replaced, and the file that it led to stays as it is.
        """
        fresh = self._scratch_in(path.parent) / path.name
        yield fresh
        with fresh.open("rb+") as file:
            os.fsync(file.fileno())
        if not self._overwrite and self._is_users(path):
            raise UserError(f"{path} was changed while fewpair ran, and is kept")
        entry = (path.name, sha256(fresh))
        record = self._records[path.parent]
        if entry not in record:
            _add_to_record(path.parent, entry)
            record.add(entry)
        fresh.replace(path)

    def _scratch_in(self, folder: Path) -> Path:
        """Return the scratch folder for an output folder's files. Only the latest one is kept."""
        if folder not in self._scratch:
            self._stack.close()
            self._scratch = {}
            self._scratch[folder] = self._stack.enter_context(scratch_beside(folder / "fewpair"))
        return self._scratch[folder]

    def _is_users(self, path: Path) -> bool:
        """Return whether something is at `path` that fewpair did not write. It never writes a link."""
        if not os.path.lexists(path):
            return False
        if path.is_symlink() or not path.is_file():
            return True
        return (path.name, sha256(path)) not in self._records[path.parent]

    def _is_input(self, path: Path) -> bool:
        return path.exists() and _file_id(path) in self._inputs

    def _same_named_images(self, paths: Collection[Path]) -> list[str]:
        """List the user's images whose names differ from an output's only in extension or case, inputs aside."""
        stems_by_folder: dict[Path, set[str]] = defaultdict(set)
        for path in filter(is_picture, paths):
            stems_by_folder[path.parent].add(match_key(path.stem))
        planned = set(paths)
        found = []
        for folder, stems in stems_by_folder.items():
            if not folder.is_dir():
                continue
            for other in sorted(folder.iterdir()):
                has_same_name = other not in planned and is_picture(other) and match_key(other.stem) in stems
                if has_same_name and not self._is_input(other) and self._is_users(other):
                    found.append(str(other))
        return found


def _read_record(folder: Path) -> set[tuple[str, str]]:
    """Return a folder's recorded (name, checksum) pairs. Raise `UserError` if it cannot be a folder."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UserError(f"{nearest} is not a folder; choose another output")
    path = record_of(folder)
    if not os.path.isfile(path):  # noqa: PTH113, as `Path.is_file` raises if permission is denied
        return set()
    entries = set()
    for line in path.read_bytes().splitlines():
        with suppress(ValueError, TypeError):
            name, checksum = json.loads(line)
            entries.add((name, checksum))
    return entries


def _add_to_record(folder: Path, entry: tuple[str, str]) -> None:
    """Append an entry to a folder's record. If that fails, the output later counts as the user's."""
    path = record_of(folder)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="ascii") as file:
            file.write("\n" + json.dumps(entry))  # The line break ends any line that a kill cut short.


def _file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode, which are the same for all links to a file."""
    status = path.stat()
    return status.st_dev, status.st_ino
