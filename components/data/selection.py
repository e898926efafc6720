"""Choose which training scenes a run uses as pairs, and which as unpaired images."""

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

# These are hashed with the scenes' names. Changing one would change every run's selection.
_PAIR_SALT = "pair"
_MODALITY_SALT = "lend"


class Selection(NamedTuple):
    """A run's training samples, as indices into the training split. A sample is a scene, or a tile of one."""

    pairs: list[int]
    unpaired: dict[str, list[int]]
    """The samples of each modality's unpaired stream."""
    groups: Mapping[tuple[str, ...], list[int]] = {}
    """The samples other than the pairs, by the modalities that are used together.

    A group has several modalities only if the run has three or more: a scene with two out of three keeps both.
    """
    further_tiles: int = 0
    """How many of `pairs` are not the first tile of their scene."""
    further_unpaired_tiles: int = 0
    """The same, among the samples that are used only as unpaired images."""

    @property
    def pair_count(self) -> int:
        """How many scenes are used as pairs."""
        return len(self.pairs) - self.further_tiles

    @property
    def unpaired_count(self) -> int:
        """How many scenes are used only as unpaired images."""
        only_unpaired = set().union(*self.unpaired.values()) - set(self.pairs)
        return len(only_unpaired) - self.further_unpaired_tiles


def read_names(path: Path) -> tuple[str, ...]:
    """Read a file with one scene name on each line. The names come back sorted, without repeats."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except FileNotFoundError:
        raise UserError(f'expected "all", a number or a file of scene names, and there is no file {path}') from None
    except (OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read as UTF-8 text ({error})") from None
    names = sorted({line.strip() for line in lines} - {""})
    if not names:
        raise UserError(f"{path} names no scene; for a run without pairs, write 0")
    return tuple(names)


def select(
    entries: Sequence[Entry], modalities: Sequence[str], pairs: Pairs, seed: int, unpaired: Unpaired
) -> Selection:
    """Apply a run's `pairs`, `pair_seed` and `unpaired` settings to the index of the training split."""
    samples_by_scene = defaultdict(list)
    for index, entry in enumerate(entries):
        if _has_all(entry, modalities):
            samples_by_scene[entry.scene].append(index)
    paired_scenes = _choose_paired_scenes(list(samples_by_scene), modalities, pairs, seed)
    paired = {index for scene in paired_scenes for index in samples_by_scene[scene]}

    allowed = _unpaired_modalities(modalities, unpaired)
    streams: dict[str, list[int]] = {name: [] for name in modalities}
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        available = [name for name in allowed if name in entry.members]
        used = available
        if len(available) > 1 and unpaired != "both":
            # The scene contributes one modality, so that no true pair is among the unpaired images.
            used = [available[int(fraction(_MODALITY_SALT, entry.scene) * len(available))]]
        for name in used:
            streams[name].append(index)

        if index in paired or not available:
            continue
        if _has_all(entry, modalities):  # It was not chosen as a pair, so its modalities must stay apart.
            for name in used:
                groups[(name,)].append(index)
        else:
            groups[tuple(name for name in modalities if name in available)].append(index)

    only_unpaired = set().union(*streams.values()) - paired
    return Selection(
        pairs=sorted(paired),
        # A modality with no unpaired images of its own uses those of the pairs.
        unpaired={name: samples or sorted(paired) for name, samples in streams.items()},
        groups=dict(sorted(groups.items())),
        further_tiles=len(paired) - len(paired_scenes),
        further_unpaired_tiles=len(only_unpaired) - len({entries[index].scene for index in only_unpaired}),
    )


def _has_all(entry: Entry, modalities: Sequence[str]) -> bool:
    return all(name in entry.members for name in modalities)


def _choose_paired_scenes(candidates: list[str], modalities: Sequence[str], pairs: Pairs, seed: int) -> list[str]:
    """Return the names of the scenes to use as pairs, out of those that have every modality."""
    if isinstance(pairs, tuple):
        return _resolve_names(candidates, pairs)
    if pairs == "all":
        return candidates
    if pairs > len(candidates):
        have = f"the training split has {len(candidates)} scenes with {' and '.join(modalities)}"
        raise UserError(f"pairs: {pairs} were asked for, and {have}")
    # Each seed gives one order, so that smaller subsets lie within larger ones.
    return sorted(candidates, key=lambda name: fraction(_PAIR_SALT, seed, name))[:pairs]


def _unpaired_modalities(modalities: Sequence[str], unpaired: Unpaired) -> list[str]:
    """Return the modalities whose unpaired images the run may use, sorted."""
    if unpaired == "none":
        return []
    return sorted(unpaired if isinstance(unpaired, tuple) else modalities)


def _resolve_names(scenes: Sequence[str], names: Sequence[str]) -> list[str]:
    """Return the scenes that a user's list names.

    A name may include its file's extension. It may leave out its source or folder, if only one scene then matches.
    """
    by_full_name = {match_key(scene): scene for scene in scenes}
    by_ending = defaultdict(list)
    for key, scene in by_full_name.items():
        parts = key.split("/")
        for start in range(1, len(parts)):
            by_ending["/".join(parts[start:])].append(scene)

    chosen, problems = set(), []
    for name in names:
        key = match_key(name).replace("\\", "/")
        suffix = PurePosixPath(key).suffix
        if key not in by_full_name and suffix in SUFFIXES:
            key = key.removesuffix(suffix)
        matches = [by_full_name[key]] if key in by_full_name else by_ending[key]
        if len(matches) == 1:
            chosen.add(matches[0])
        elif matches:
            problems.append(f"'{name}' could be {' or '.join(matches)}")
        else:
            problems.append(f"'{name}' is missing, lacks a modality, or is in val or test")
    if problems:
        raise UserError(f"pairs: each name must be one paired scene of the training split:{listing(problems)}")
    return sorted(chosen)
