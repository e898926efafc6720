"""Folders to scenes: `<path>/<split>/<modality>/<name>.<ext>`, where one name in two modalities is one scene."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError, listing
from ..modalities.files import is_picture

SPLITS = ("train", "val", "test")
UNPAIRED = "unpaired"
_SPLIT_NAMES = {
    **{split: split for split in SPLITS},
    **{"training": "train", "valid": "val", "validation": "val", "testing": "test"},
}


@dataclass
class Scene:
    name: str
    split: str
    files: dict[str, Path] = field(default_factory=dict)

    @property
    def group(self) -> str:
        """Which modalities it has, as in `labels+photo`."""
        return "+".join(sorted(self.files))


def match_key(name: str) -> str:
    """Names that a person would read as the same have the same key."""
    return unicodedata.normalize("NFC", name).casefold()


def _hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _hidden(path.name))


def pictures_in(folder: Path) -> Iterator[Path]:
    """Every picture below a folder, in a fixed order."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not _hidden(name))
        yield from filter(is_picture, (Path(parent, name) for name in sorted(files)))


class Folder(NamedTuple):
    """A folder that could hold a modality's files."""

    split: str
    modality: str
    path: Path
    matched: bool = True
    """Whether its files pair up with others of the same name."""


def _splits_in(folder: Path) -> list[tuple[str, Path]]:
    return [(_SPLIT_NAMES[name], path) for path in _subfolders(folder) if (name := path.name.lower()) in _SPLIT_NAMES]


def modality_folders(root: Path) -> Iterator[Folder]:
    if not root.is_dir():
        raise UserError(f"the data folder {root} does not exist")
    for split, parent in [*_splits_in(root), ("train", root)]:
        for path in _subfolders(parent):
            if path.name.lower() == UNPAIRED:
                yield from (Folder(split, inner.name, inner, matched=False) for inner in _subfolders(path))
            elif parent != root:
                yield Folder(split, path.name, path)
            elif side := re.fullmatch("(train|val|test)([AB])", path.name):  # CycleGAN's, where names mean nothing.
                yield Folder(side[1], side[2], path, matched=False)
            elif path.name.lower() not in _SPLIT_NAMES:
                yield from (Folder(own, path.name, inner) for own, inner in _splits_in(path) or [(split, path)])


def find_scenes(root: Path, modalities: Collection[str], prefix: str = "", match: bool = True) -> list[Scene]:
    """The scenes of one source. With `match` off, every file is a scene of its own."""
    wanted = {match_key(name): name for name in modalities}
    scenes: dict[tuple[str, str], Scene] = {}
    clashes = []
    for split, called, folder, matched in modality_folders(root):
        if (modality := wanted.get(match_key(called))) is None:
            continue
        for path in pictures_in(folder):
            name = path.relative_to(folder).with_suffix("").as_posix()
            name = prefix + (name if matched and match else f"{UNPAIRED}/{modality}/{name}")
            scene = scenes.setdefault((split, match_key(name)), Scene(unicodedata.normalize("NFC", name), split))
            if scene.files.setdefault(modality, path) != path:
                clashes.append(f"{scene.files[modality]} and {path}")
    if clashes:
        raise UserError(f"these files give one scene the same modality twice; remove or rename one:{listing(clashes)}")
    if not scenes:
        raise UserError(f"{root} has no pictures in <split>/<modality>/ or <modality>/ for: {', '.join(modalities)}")
    return [scenes[key] for key in sorted(scenes)]


def unmatched_hint(scenes: Sequence[Scene]) -> str | None:
    """A note for data whose modalities lie side by side with no name in common."""
    lone = {scene.group: scene for scene in scenes if f"{UNPAIRED}/" not in scene.name}
    if len(lone) < 2 or any("+" in group for group in lone):
        return None
    examples = " and ".join(str(path) for scene in lone.values() for path in scene.files.values())
    return f"No pairs were found: a pair's files need the same name, and these differ, such as {examples}."
