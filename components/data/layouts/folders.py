"""The default layout: a folder for each modality. Files with the same name in two modalities are one scene."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

from ..scenes import SPLITS, Scene, match_key, pictures_in, subfolders
from .base import UNPAIRED, Found, Layout

_SPLIT_NAMES = {
    **{split: split for split in SPLITS},
    **{"training": "train", "valid": "val", "validation": "val", "testing": "test"},
}
_MAX_SUFFIX_COMBINATIONS = 4096
_SUFFIX_START = re.compile(r"(?<=[^/])[-_. ](?=[^/]*[a-z][^/]*$)")
"""A separator inside the last part of a path, with a letter somewhere after it, as the `_` of `a_mask`."""


class _Folder(NamedTuple):
    """A folder with the files of one modality in one split."""

    split: str
    modality: str
    path: Path
    matched: bool = True


def splits_in(folder: Path) -> list[tuple[str, Path]]:
    """Return the subfolders that are named after a split, each with that split's standard name."""
    return [(_SPLIT_NAMES[path.name.lower()], path) for path in subfolders(folder) if path.name.lower() in _SPLIT_NAMES]


def scene_name(path: Path, folder: Path) -> str:
    """Return a file's path below `folder`, without its extension."""
    return path.relative_to(folder).with_suffix("").as_posix()


def _unpaired_folders(split: str, folder: Path) -> list[_Folder]:
    """Return the modalities' folders inside an `unpaired` folder."""
    return [_Folder(split, path.name, path, matched=False) for path in subfolders(folder)]


def _folders_at_root(path: Path) -> list[_Folder]:
    """Interpret a folder directly under the root, other than a split's folder."""
    if path.name.lower() == UNPAIRED:
        return _unpaired_folders("train", path)
    if cyclegan := re.fullmatch("(train|val|test)([AB])", path.name):  # Here, equal names are not pairs.
        return [_Folder(split=cyclegan[1], modality=cyclegan[2], path=path, matched=False)]
    if pix2pixhd := re.fullmatch("(train|val|test)_(.+)", path.name):
        return [_Folder(split=pix2pixhd[1], modality=pix2pixhd[2], path=path)]
    splits = splits_in(path) or [("train", path)]  # It is `<modality>/<split>/`, or plain `<modality>/`.
    return [_Folder(split, path.name, folder) for split, folder in splits]


class Folders(Layout):
    title = "a folder for each modality"

    def fits(self) -> bool:
        return True

    def _folders(self) -> Iterator[_Folder]:
        """Yield every modality's folders: first those in `<split>/<modality>/`, and then all other forms."""
        for split, split_folder in splits_in(self.root):
            for path in subfolders(split_folder):
                if path.name.lower() == UNPAIRED:
                    yield from _unpaired_folders(split, path)
                else:
                    yield _Folder(split, path.name, path)
        for path in self.top_folders():
            if path.name.lower() not in _SPLIT_NAMES:
                yield from _folders_at_root(path)

    def modalities(self) -> dict[str, dict[str, Any] | None]:
        first_spellings: dict[str, str] = {}
        for folder in self._folders():
            if any(pictures_in(folder.path)):
                first_spellings.setdefault(match_key(folder.modality), folder.modality)
        return dict.fromkeys(first_spellings.values())

    def find(self, modalities: Collection[str]) -> Iterable[Found]:
        wanted = set(map(match_key, modalities))
        found = [
            Found(split, match_key(modality), scene_name(path, folder), path, matched)
            for split, modality, folder, matched in self._folders()
            if match_key(modality) in wanted
            for path in pictures_in(folder)
        ]
        names = defaultdict(list)
        for file in found:
            if file.matched:
                names[file.modality].append(match_key(file.name))
        suffix_lengths = _suffix_lengths(names)
        for file in found:
            if file.matched and suffix_lengths[file.modality]:
                yield file._replace(name=file.name[: -suffix_lengths[file.modality]])
            else:
                yield file


def _shared_suffixes(names: Sequence[str]) -> list[str]:
    """Return the suffixes, such as `_mask`, that all of the names end in. The shortest comes first."""
    suffixes = [names[0][separator.start() :] for separator in _SUFFIX_START.finditer(names[0])]
    return [suffix for suffix in reversed(suffixes) if all(name.endswith(suffix) for name in names)]


def _suffix_lengths(names_by_modality: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return how many characters to cut off the end of each modality's names, so as to get the most pairs."""
    options = []  # For each modality: the names that remain, by the length that is cut off.
    for names in names_by_modality.values():
        lengths = [0, *map(len, _shared_suffixes(names))]
        options.append({length: {name[: len(name) - length] for name in names} for length in lengths})

    def scene_count(lengths: Iterable[int]) -> int:
        """Count the different names that remain. The fewer there are, the more files have been paired."""
        remaining = [option[length] for option, length in zip(options, lengths, strict=True)]
        return len(set().union(*remaining))

    combinations = islice(product(*options), _MAX_SUFFIX_COMBINATIONS)
    return dict(zip(names_by_modality, min(combinations, key=scene_count), strict=True))


def unmatched_hint(scenes: Sequence[Scene]) -> str | None:
    """Return a note if several modalities could have been matched by name, but no names match."""
    example_by_group = {scene.group: scene for scene in scenes if f"{UNPAIRED}/" not in scene.name}
    has_pairs = any("+" in group for group in example_by_group)
    if has_pairs or len(example_by_group) < 2:
        return None
    examples = " and ".join(str(scene.place(name)) for scene in example_by_group.values() for name in scene.files)
    return f"No pairs were found: a pair's files need the same name, and these differ, such as {examples}."
