"""A folder for each modality, where one name in two modalities is one scene."""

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
_ENDINGS_TRIED = 4096


class _Folder(NamedTuple):
    split: str
    modality: str
    path: Path
    matched: bool = True


def splits_in(folder: Path) -> list[tuple[str, Path]]:
    return [(_SPLIT_NAMES[name], path) for path in subfolders(folder) if (name := path.name.lower()) in _SPLIT_NAMES]


def stem(path: Path, folder: Path) -> str:
    return path.relative_to(folder).with_suffix("").as_posix()


class Folders(Layout):
    title = "a folder for each modality"

    def fits(self) -> bool:
        return True

    def _folders(self) -> Iterator[_Folder]:
        for split, parent in [*splits_in(self.root), ("train", self.root)]:
            for path in self.top_folders() if parent == self.root else subfolders(parent):
                if path.name.lower() == UNPAIRED:
                    yield from (_Folder(split, inner.name, inner, matched=False) for inner in subfolders(path))
                elif parent != self.root:
                    yield _Folder(split, path.name, path)
                elif side := re.fullmatch("(train|val|test)([AB])", path.name):  # CycleGAN's: names mean nothing.
                    yield _Folder(side[1], side[2], path, matched=False)
                elif side := re.fullmatch("(train|val|test)_(.+)", path.name):  # pix2pixHD's.
                    yield _Folder(side[1], side[2], path)
                elif path.name.lower() not in _SPLIT_NAMES:
                    yield from (_Folder(own, path.name, inner) for own, inner in splits_in(path) or [(split, path)])

    def modalities(self) -> dict[str, dict[str, Any] | None]:
        filled = [folder.modality for folder in self._folders() if any(pictures_in(folder.path))]
        first = {match_key(name): name for name in reversed(filled)}
        return {first[match_key(name)]: None for name in filled}

    def find(self, modalities: Collection[str]) -> Iterable[Found]:
        wanted = set(map(match_key, modalities))
        found = [
            Found(split, match_key(modality), stem(path, folder), path, matched)
            for split, modality, folder, matched in self._folders()
            if match_key(modality) in wanted
            for path in pictures_in(folder)
        ]
        names = defaultdict(list)
        for file in (file for file in found if file.matched):
            names[file.modality].append(match_key(file.name))
        cuts = _endings_to_cut(names)
        return [f._replace(name=f.name[: -cuts[f.modality]]) if f.matched and cuts[f.modality] else f for f in found]


def _endings_to_cut(names: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """How much to cut off each modality's names, such as the `_mask` that all of them end in, to get the most pairs."""
    options = []
    for own in names.values():
        endings = [own[0][mark.start() :] for mark in re.finditer(r"(?<=[^/])[-_. ](?=[^/]*[a-z][^/]*$)", own[0])]
        shared = [len(ending) for ending in endings[::-1] if all(name.endswith(ending) for name in own)]
        options.append({cut: {name[: len(name) - cut] for name in own} for cut in (0, *shared)})

    def scenes_left(cuts: Iterable[int]) -> int:
        return len(set().union(*(stems[cut] for stems, cut in zip(options, cuts, strict=True))))

    return dict(zip(names, min(islice(product(*options), _ENDINGS_TRIED), key=scenes_left), strict=True))


def unmatched_hint(scenes: Sequence[Scene]) -> str | None:
    """A note for data whose modalities lie side by side with no name in common."""
    lone = {scene.group: scene for scene in scenes if f"{UNPAIRED}/" not in scene.name}
    if len(lone) < 2 or any("+" in group for group in lone):
        return None
    examples = " and ".join(str(scene.place(name)) for scene in lone.values() for name in scene.files)
    return f"No pairs were found: a pair's files need the same name, and these differ, such as {examples}."
