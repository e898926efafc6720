"""A scene before it is read: its name, its split, and where each of its modalities lies."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..modalities.files import Picture, is_picture, read_picture

SPLITS = ("train", "val", "test")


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
        return Path(f"{path} ({modality} of {self.name})") if modality in self.readers else path


def match_key(name: str) -> str:
    """Names that a person would read as the same have the same key."""
    return unicodedata.normalize("NFC", name).casefold()


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _hidden(path.name))


def pictures_in(folder: Path) -> Iterator[Path]:
    """Every picture below a folder, in a fixed order."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not _hidden(name))
        yield from filter(is_picture, (Path(parent, name) for name in sorted(files)))
