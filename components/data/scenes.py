"""A scene before it is read: its name, its split, and the file of each of its modalities."""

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
    """One subject or view, with a file for each modality that it has."""

    name: str
    split: str
    files: dict[str, Path] = field(default_factory=dict)
    readers: dict[str, Callable[[Path], Picture]] = field(default_factory=dict)
    """A reading function for each modality that is only a part of its file, such as one half of an image."""

    @property
    def group(self) -> str:
        """Which modalities it has, as in `labels+photo`."""
        return "+".join(sorted(self.files))

    def read(self, modality: str) -> Picture:
        read = self.readers.get(modality, read_picture)
        return read(self.files[modality])

    def place(self, modality: str) -> Path:
        """Return a modality's file as a message should name it."""
        path = self.files[modality]
        if modality in self.readers:
            return Path(printable(f"{path} ({modality} of {self.name})"))
        return path if str(path).isascii() else Path(printable(path))


def match_key(name: str) -> str:
    """Return a key for comparing names that ignores case and Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()


def printable(path: Path | str) -> str:
    """Return a file name as valid text. Bytes that are not UTF-8 are spelled out, as in `caf\\xe9.png`."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _is_skipped(folder: Path) -> bool:
    """Return whether a folder is hidden, holds a workspace's results, or is a link to a folder above itself."""
    if folder.name.startswith(".") or folder.name == "__MACOSX":
        return True
    if folder.name in RESULT_FOLDERS and any(folder.with_name(name).exists() for name in _WORKSPACE_MARKERS):
        return True
    return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())


def subfolders(folder: Path) -> list[Path]:
    """Return the subfolders that may hold data, sorted."""
    with os.scandir(folder) as entries:
        folders = [Path(entry) for entry in entries if not entry.is_file(follow_symlinks=False)]
    return sorted(path for path in folders if path.is_dir() and not _is_skipped(path))


def pictures_in(folder: Path) -> Iterator[Path]:
    """Yield every picture file below a folder, in a fixed order.

    Links are followed after the real folders, and a folder that is reached by several paths is read only once.
    """
    roots = deque([folder])
    visited = set()
    while roots:
        for parent, folder_names, file_names in os.walk(roots.popleft()):
            real_path = Path(parent).resolve()
            if real_path in visited or real_path in folder.resolve().parents:
                folder_names.clear()  # This stops `os.walk` from going deeper.
                continue
            visited.add(real_path)
            children = [Path(parent, name) for name in sorted(folder_names)]
            children = [child for child in children if not _is_skipped(child)]
            roots.extend(child for child in children if child.is_symlink())  # `os.walk` does not enter links.
            folder_names[:] = [child.name for child in children]
            yield from filter(is_picture, (Path(parent, name) for name in sorted(file_names)))
