"""What every layout provides."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ...errors import UserError, listing
from ...modalities.files import Picture
from ..config import Source
from ..scenes import RESULT_FOLDERS, Scene, match_key, printable, subfolders

UNPAIRED = "unpaired"


class Found(NamedTuple):
    """One modality of one scene."""

    split: str
    modality: str
    name: str
    path: Path
    matched: bool = True
    """Whether it pairs up with others of the same name."""
    reader: Callable[[Path], Picture] | None = None


class Layout(ABC):
    title: ClassVar[str]

    def __init__(self, root: Path, source: Source, workspace: Path) -> None:
        self.root, self.source = root, source
        self._results = {workspace.resolve() / name for name in RESULT_FOLDERS}

    def top_folders(self) -> list[Path]:
        """The root's folders, less those that the workspace writes its results to, or will once it is made."""
        return [path for path in subfolders(self.root) if self.root.resolve() / path.name not in self._results]

    @abstractmethod
    def fits(self) -> bool: ...

    @abstractmethod
    def modalities(self) -> dict[str, dict[str, Any] | None]:
        """Each one's name, and its settings if the layout fixes them."""

    @abstractmethod
    def find(self, modalities: Collection[str]) -> Iterable[Found]:
        """It may also give modalities that were not asked for."""

    def scenes(self, modalities: Collection[str]) -> list[Scene]:
        wanted = {match_key(name): name for name in modalities}
        scenes: dict[tuple[str, str], Scene] = {}
        clashes = []
        for split, called, name, path, matched, reader in self.find(modalities):
            if (modality := wanted.get(match_key(called))) is None:
                continue
            name = name if matched and not self.source.unpaired else f"{UNPAIRED}/{modality}/{name}"
            scene = scenes.setdefault((split, match_key(name)), Scene(unicodedata.normalize("NFC", name), split))
            if scene.files.setdefault(modality, path) != path:
                clashes.append(printable(f"{scene.files[modality]} and {path}"))
            if reader:
                scene.readers[modality] = reader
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


def halved(names: Collection[str]) -> dict[str, str]:
    """For a data set with one held-out split: its first half by name is `val`, and the rest `test`."""
    return {name: "val" if 2 * index < len(names) else "test" for index, name in enumerate(sorted(names))}
