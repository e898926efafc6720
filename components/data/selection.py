"""Which training scenes a run sees as pairs, and which as unpaired images."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from ..errors import UserError, listing
from ..modalities.files import SUFFIXES
from ..stored import fraction
from .scenes import match_key
from .shards import Entry

Pairs = Literal["all"] | int | tuple[str, ...]
Unpaired = Literal["disjoint", "both", "none"] | tuple[str, ...]


class Selection(NamedTuple):
    pairs: list[int]
    unpaired: dict[str, list[int]]
    """The scenes of each modality's unpaired stream."""
    groups: Mapping[tuple[str, ...], list[int]] = {}
    """The scenes besides the pairs, by the modalities that they bring together. It takes three for that to be more
    than one: a scene that has two of them keeps both."""
    further_tiles: int = 0
    """How many of `pairs` are not the first tile of their scene."""
    further_unpaired_tiles: int = 0
    """The same, among the entries that are seen only as unpaired images."""

    @property
    def pair_count(self) -> int:
        return len(self.pairs) - self.further_tiles

    @property
    def unpaired_count(self) -> int:
        """How many scenes are seen only as unpaired images."""
        entries = {entry for stream in self.unpaired.values() for entry in stream} - set(self.pairs)
        return len(entries) - self.further_unpaired_tiles


def read_names(path: Path) -> tuple[str, ...]:
    """A file of scene names, one on each line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        raise UserError(f'expected "all", a number or a file of scene names, and there is no file {path}') from None
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read as UTF-8 text ({error})") from None
    if not (names := sorted({line.strip() for line in lines} - {""})):
        raise UserError(f"{path} names no scene; for a run without pairs, write 0")
    return tuple(names)


def select(
    entries: Sequence[Entry], modalities: Sequence[str], pairs: Pairs, seed: int, unpaired: Unpaired
) -> Selection:
    complete = [i for i, entry in enumerate(entries) if all(name in entry.members for name in modalities)]
    tiles = defaultdict(list)
    for i in complete:
        tiles[entries[i].scene].append(i)
    if isinstance(pairs, tuple):
        names = _named(list(tiles), pairs)
    elif pairs == "all":
        names = list(tiles)
    elif pairs > len(tiles):
        have = f"the training split has {len(tiles)} scenes with {' and '.join(modalities)}"
        raise UserError(f"pairs: {pairs} were asked for, and {have}")
    else:  # One order for each seed, so that smaller subsets lie within larger ones.
        names = sorted(tiles, key=lambda name: fraction("pair", seed, name))[:pairs]
    chosen = sorted(i for name in names for i in tiles[name])

    lent = sorted(unpaired if isinstance(unpaired, tuple) else () if unpaired == "none" else modalities)
    streams: dict[str, list[int]] = {name: [] for name in modalities}
    groups, paired, whole = defaultdict(list), set(chosen), set(complete)
    for i, entry in enumerate(entries):
        has = [name for name in lent if name in entry.members]
        together = tuple(name for name in modalities if name in has)
        if len(has) > 1 and unpaired != "both":
            has = [has[int(fraction("lend", entry.scene) * len(has))]]
        for name in has:
            streams[name].append(i)
        if i not in paired:
            for group in [(name,) for name in has] if i in whole or not has else [together]:
                groups[group].append(i)
    only_unpaired = {i for stream in streams.values() for i in stream} - paired
    # A modality with no unpaired images of its own borrows the pairs' halves.
    return Selection(
        chosen,
        {name: scenes or chosen for name, scenes in streams.items()},
        dict(sorted(groups.items())),
        len(chosen) - len(names),
        len(only_unpaired) - len({entries[i].scene for i in only_unpaired}),
    )


def _named(scenes: Sequence[str], names: Sequence[str]) -> list[str]:
    """A name may carry its file's extension, and may leave out its source or folder if no other scene ends so."""
    exact = {match_key(scene): scene for scene in scenes}
    endings = defaultdict(list)
    for key, scene in exact.items():
        parts = key.split("/")
        for start in range(1, len(parts)):
            endings["/".join(parts[start:])].append(scene)
    chosen, problems = set(), []
    for name in names:
        key = match_key(name).replace("\\", "/")
        if key not in exact and (suffix := PurePosixPath(key).suffix) in SUFFIXES:
            key = key.removesuffix(suffix)
        matches = [exact[key]] if key in exact else endings[key]
        if len(matches) == 1:
            chosen.add(matches[0])
        elif matches:
            problems.append(f"'{name}' could be {' or '.join(matches)}")
        else:
            problems.append(f"'{name}' is missing, lacks a modality, or is in val or test")
    if problems:
        raise UserError(f"pairs: each name must be one paired scene of the training split:{listing(problems)}")
    return sorted(chosen)
