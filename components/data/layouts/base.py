"""The base class of layouts, which groups the files that a layout finds into scenes."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ...errors import UserError, listing
from ...modalities.files import Picture
from ..config import Source
from ..scenes import RESULT_FOLDERS, Scene, match_key, printable, subfolders

UNPAIRED = "unpaired"


class Found(NamedTuple):
    """A file that holds one modality of one scene."""

    split: str
    modality: str
    name: str
    """The scene's name."""
    path: Path
    matched: bool = True
    """Whether it forms a pair with other modalities' files of the same name."""
    reader: Callable[[Path], Picture] | None = None
    """How to read it, if the modality is only a part of the file."""


class Layout(ABC):
    """One way of arranging a data set's files under a `root` folder."""

    title: ClassVar[str]
    """What messages call this layout."""

    def __init__(self, root: Path, source: Source, workspace: Path) -> None:
        self.root, self.source = root, source
        self._results = {workspace.resolve() / name for name in RESULT_FOLDERS}

    def top_folders(self) -> list[Path]:
        """Return the root's subfolders, except the workspace's result folders, even before the workspace exists."""
        return [path for path in subfolders(self.root) if self.root.resolve() / path.name not in self._results]

    @abstractmethod
    def fits(self) -> bool:
        """Return whether the root folder has this layout."""

    @abstractmethod
    def modalities(self) -> dict[str, dict[str, Any] | None]:
        """Return the modalities on disk by name, each with its settings if the layout fixes them."""

    @abstractmethod
    def find(self, modalities: Collection[str]) -> Iterable[Found]:
        """Return the files of these modalities. Files of other modalities may be included."""

    def scenes(self, modalities: Collection[str]) -> list[Scene]:
        """Group the files of these modalities into scenes, sorted by split and name."""
        wanted = {match_key(name): name for name in modalities}
        scenes: dict[tuple[str, str], Scene] = {}
        clashes = []
        for file in self.find(modalities):
            modality = wanted.get(match_key(file.modality))
            if modality is None:
                continue
            name = file.name
            if self.source.unpaired or not file.matched:
                name = f"{UNPAIRED}/{modality}/{name}"  # No file of another modality can have this name.
            key = (file.split, match_key(name))
            if key not in scenes:
                scenes[key] = Scene(unicodedata.normalize("NFC", name), file.split)
            scene = scenes[key]
            first_path = scene.files.setdefault(modality, file.path)
            if first_path != file.path:
                clashes.append(printable(f"{first_path} and {file.path}"))
            if file.reader:
                scene.readers[modality] = file.reader
        if clashes:
            raise UserError(
                f"these files give one scene the same modality twice; remove or rename one:{listing(clashes)}"
            )
        if not scenes:
            has = ", ".join(self.modalities()) or "none"
            raise UserError(
                f"{self.root}, read as {self.title}, has no pictures of {', '.join(modalities)}; it has {has}"
            )
        return [scenes[key] for key in sorted(scenes)]


def val_and_test(names: Collection[str]) -> dict[str, str]:
    """Return a split for each name of a data set's only held-out split: `val` for the first half, then `test`."""
    return {name: "val" if 2 * index < len(names) else "test" for index, name in enumerate(sorted(names))}


def with_standard_splits(files: Sequence[Found], held_out: str) -> list[Found]:
    """Divide the files of the `held_out` split between `val` and `test`, and put all others in `train`."""
    splits = val_and_test({file.name for file in files if file.split == held_out})
    return [file._replace(split=splits[file.name] if file.split == held_out else "train") for file in files]
