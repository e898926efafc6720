"""A scene before it is read: its name, its split, and where each of its modalities lies."""

import os
import unicodedata
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..modalities.files import Picture, is_picture, read_picture

SPLITS = ("train", "val", "test")
RESULT_FOLDERS = ("results", "dvc_plots")
"""The folders of a workspace into which fewpair and DVC write pictures. They are never data."""
_WORKSPACE_MARKERS = (".fewpair", "params.yaml")


@dataclass
class Scene:
    name: str
    split: str
    files: dict[str, Path] = field(default_factory=dict)
    readers: dict[str, Callable[[Path], Picture]] = field(default_factory=dict)
    """For the modalities that are only a part of their file."""

    @property
    def group(self) -> str:
        """Which modalities it has, as in `labels+photo`."""
        return "+".join(sorted(self.files))

    def read(self, modality: str) -> Picture:
        return self.readers.get(modality, read_picture)(self.files[modality])

    def place(self, modality: str) -> Path:
        """What to call its file in a message."""
        path = self.files[modality]
        if modality in self.readers:
            return Path(printable(f"{path} ({modality} of {self.name})"))
        return path if str(path).isascii() else Path(printable(path))


def match_key(name: str) -> str:
    """Names that a person would read as the same have the same key."""
    return unicodedata.normalize("NFC", name).casefold()


def printable(path: Path | str) -> str:
    """A file name as valid text. Bytes that are not UTF-8 are spelled out, as in `caf\\xe9.png`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _is_passed_over(folder: Path) -> bool:
    """Whether a folder is hidden, holds a workspace's results, or is a link to a folder above itself."""
    if folder.name.startswith(".") or folder.name == "__MACOSX":
        return True
    if folder.name in RESULT_FOLDERS and any(folder.with_name(name).exists() for name in _WORKSPACE_MARKERS):
        return True
    return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())


def subfolders(folder: Path) -> list[Path]:
    """The folders in a folder that may hold data."""
    with os.scandir(folder) as entries:
        folders = [Path(entry) for entry in entries if not entry.is_file(follow_symlinks=False)]
    return sorted(path for path in folders if path.is_dir() and not _is_passed_over(path))


def pictures_in(folder: Path) -> Iterator[Path]:
    """Every picture below a folder, in a fixed order.

    Links are followed after the real folders, and a folder that is reached by several paths is read only once.
    """
    tops, seen = deque([folder]), set()
    while tops:
        for parent, names, files in os.walk(tops.popleft()):
            real = Path(parent).resolve()
            if real in seen or real in folder.resolve().parents:
                names.clear()
                continue
            seen.add(real)
            folders = [path for name in sorted(names) if not _is_passed_over(path := Path(parent, name))]
            tops.extend(path for path in folders if path.is_symlink())
            names[:] = [path.name for path in folders]
            yield from filter(is_picture, (Path(parent, name) for name in sorted(files)))
