"""Hold scenes out when the data brings no `val` or `test` split."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import UserError
from ..stored import fraction
from .scenes import SPLITS, Scene, match_key, printable
from .similarity import Links, connected, name_order

LEFT_OUT = "left out"
"""The split of a scene that is too close to a held-out one to be used."""
_FEWEST_SCENES, _FEWEST_GROUPS = 8, 3
"""Fewer than this with one set of modalities are all needed for training."""
_LONG, _OVERSHOOT = 40, 2.5
"""A cluster of `_LONG` scenes or more is cut into blocks if it is `_OVERSHOOT` times what a split should get."""


@dataclass
class _Unit:
    """Scenes that go to one split together."""

    scenes: list[Scene]
    position: float | None
    """From 0 to 1. Units near 0 go to `val` and units near 1 to `test`. None stays in training."""
    whole: bool = True
    """Whether it is a whole cluster or group, and not a block of one."""
    known: bool = False
    """Whether an earlier `prepare` placed any of its scenes."""

    def __post_init__(self) -> None:
        self.group, self.size = _richest(self.scenes)


def _richest(scenes: Sequence[Scene]) -> tuple[str, int]:
    """The largest set of modalities among the scenes, and how many of them have it."""
    group = max(scenes, key=lambda scene: len(scene.files)).group
    return group, sum(scene.group == group for scene in scenes)


def missing_splits(scenes: Sequence[Scene], share: float) -> list[str]:
    """The splits that `hold_out` fills."""
    present = {scene.split for scene in scenes}
    return [split for split in ("val", "test") if share and split not in present]


def check_groups(scenes: Sequence[Scene], group_by: str | None) -> None:
    """Refuse a group that the user's own splits part from the training scenes."""
    if group_by:
        training = {_group_name(scene, group_by) for scene in scenes if scene.split == "train"}
        for scene in scenes:
            if scene.split != "train" and (name := _group_name(scene, group_by)) in training:
                raise UserError(
                    f"data.group_by: '{name}' is in both train and {scene.split}, which would flatter the scores"
                )


def _group_name(scene: Scene, pattern: str | None) -> str:
    if not pattern:
        return match_key(scene.name)
    if (match := re.search(pattern, scene.name)) is None:
        raise UserError(f"data.group_by: the pattern finds nothing in the scene name '{printable(scene.name)}'")
    return match_key(match[1 if match.groups() else 0] or "")


def hold_out(
    scenes: Sequence[Scene],
    share: float,
    group_by: str | None = None,
    links: Links | None = None,
    placed: dict[str, str] | None = None,
) -> list[str]:
    """Move training scenes to each missing split, or to `LEFT_OUT`, and say what was done.

    Scenes that `links` or `group_by` tie together move together. `placed` has the split that an earlier call gave to
    each scene, by name. Those scenes keep their splits, and this call adds its own choices to it.
    """
    check_groups(scenes, group_by)
    if not (missing := missing_splits(scenes, share)):
        return []
    links = links or Links()
    links = Links(copies=links.copies) if group_by else links
    placed = {} if placed is None else placed
    training = {index: scene for index, scene in enumerate(scenes) if scene.split == "train"}

    units = list(_groups(training, group_by, links) if group_by else _clusters(training, share, links))
    by_group = defaultdict(list)
    for unit in units:
        _restore(unit, placed, missing)
        by_group[unit.group].append(unit)
    for alike in by_group.values():
        if len(alike) >= _FEWEST_GROUPS if group_by else sum(unit.size for unit in alike) >= _FEWEST_SCENES:
            for split in reversed(missing):
                _fill(split, alike, share, capped=not group_by)
    placed.update((match_key(scene.name), scene.split) for scene in training.values())
    for index in _too_close(training, share, links):
        training[index].split = LEFT_OUT
    return list(_notes(missing, Counter(scene.split for scene in training.values()), units, group_by))


def _hashed(scenes: list[Scene], group_by: str | None = None) -> _Unit:
    return _Unit(scenes, fraction("split", min(_group_name(scene, group_by) for scene in scenes)))


def _groups(training: Mapping[int, Scene], group_by: str, links: Links) -> Iterator[_Unit]:
    """The user's groups. Those that share a picture are one unit."""
    groups = defaultdict(list)
    for index, scene in training.items():
        groups[_group_name(scene, group_by)].append(index)
    for members in connected([*groups.values(), *links.copies]):
        yield _hashed([training[index] for index in members], group_by)


def _clusters(training: Mapping[int, Scene], share: float, links: Links) -> Iterator[_Unit]:
    """Each cluster of linked scenes, or its blocks if it is too large to hold out whole."""
    totals = Counter(scene.group for scene in training.values())
    copies = {members[0]: members for members in links.copies}
    repeats = {index for members in links.copies for index in members[1:]}
    clusters = connected([*([index] for index in training), *links.copies, *links.near, *links.sequences])
    units = [_hashed([training[index] for index in members]) for members in clusters]

    def is_long(unit: _Unit, most: float) -> bool:
        part = unit.size / totals[unit.group]
        return (unit.size >= _LONG and part > most) or (unit.size >= _FEWEST_SCENES and part >= 0.5)

    # Once one sequence must be cut, the other long ones are too, so that the held-out scenes come from all of them.
    in_blocks = {unit.group for unit in units if is_long(unit, _OVERSHOOT * share)}
    for members, unit in zip(clusters, units, strict=True):
        if unit.group in in_blocks and is_long(unit, share):
            order = sorted(
                (index for index in members if index not in repeats), key=lambda index: name_order(training[index].name)
            )
            frames = [[training[copy] for copy in copies.get(index, [index])] for index in order]
            yield from _blocks(frames, unit.group, share)
        else:
            yield unit


def _blocks(frames: Sequence[list[Scene]], group: str, share: float) -> Iterator[_Unit]:
    """Cut frames, each a scene with its copies, into contiguous blocks with equal numbers of `group`'s scenes.

    The first block is meant for `val` and the last for `test`, as each then borders on training at one end only.
    """
    counted = [i for i, frame in enumerate(frames) if any(scene.group == group for scene in frame)]
    count = min(len(counted), max(3, round(1 / share)))
    cuts = [*(counted[len(counted) * i // count] for i in range(count)), counted[-1] + 1]
    for i in range(count):
        block = [scene for frame in frames[cuts[i] : cuts[i + 1]] for scene in frame]
        yield _Unit(block, 0 if i == 0 else 1 if i == count - 1 else 0.5, whole=count == 1)
    if outside := [scene for frame in (*frames[: cuts[0]], *frames[cuts[-1] :]) for scene in frame]:
        yield _Unit(outside, None, whole=False)


def _restore(unit: _Unit, placed: Mapping[str, str], missing: Sequence[str]) -> None:
    """Give scenes their earlier splits. New scenes follow the rest of their cluster or group."""
    earlier = [placed.get(match_key(scene.name)) for scene in unit.scenes]
    known = {split for split in earlier if split in ("train", *missing)}
    unit.known = bool(known)
    for_new = next(iter(known)) if unit.whole and len(known) == 1 else "train"
    for scene, split in zip(unit.scenes, earlier, strict=True):
        scene.split = split if split and split in known else for_new


def _fill(split: str, units: Sequence[_Unit], share: float, capped: bool) -> None:
    """Move the new units whose positions ask for it. If `split` then has none, move the best one that there is.

    If it is `capped`, clusters may not make the split much larger than `share`, or take most of the training scenes.
    """
    sizes = Counter(scene.split for unit in units for scene in unit.scenes if scene.group == unit.group)
    total = sizes.total()

    def rank(unit: _Unit) -> float:
        assert unit.position is not None
        return unit.position if split == "val" else 1 - unit.position

    def can_spare(unit: _Unit) -> bool:
        floor = min(0.5, 1 - 3 * share) * total if capped and unit.size > 1 else 0
        return sizes["train"] - unit.size >= max(floor, 1)

    def overshoots(unit: _Unit) -> bool:
        full = sizes[split] >= share * total or sizes[split] + unit.size > _OVERSHOOT * share * total
        return capped and unit.size > 1 and full

    def move(unit: _Unit) -> None:
        sizes.update({split: unit.size, "train": -unit.size})
        for scene in unit.scenes:
            scene.split = split

    free = [u for u in units if u.position is not None and all(scene.split == "train" for scene in u.scenes)]
    for unit in sorted((unit for unit in free if not unit.known and rank(unit) < share), key=rank):
        if can_spare(unit) and not overshoots(unit):
            move(unit)
    if not sizes[split] and (spare := list(filter(can_spare, free))):
        move(min(spare, key=lambda unit: (unit.known, capped and max(unit.size, share * total), rank(unit))))


def _too_close(training: Mapping[int, Scene], share: float, links: Links) -> set[int]:
    """Scenes that duplicate one in a later split, or lie within half a block of one in their sequence."""
    from scipy.ndimage import maximum_filter1d

    level = {index: SPLITS.index(scene.split) for index, scene in training.items()}
    close = set()
    for members in (*links.copies, *links.duplicates):
        highest = max(level[index] for index in members)
        close |= {index for index in members if level[index] < highest}
    for sequence in links.sequences:
        levels = np.array([level[index] for index in sequence])
        if levels.min() < levels.max():
            group, _ = _richest([training[index] for index in sequence])
            counted = [i for i, index in enumerate(sequence) if training[index].group == group]
            gap = math.ceil(min(share, 0.1) * (counted[-1] - counted[0] + 1) / 2)
            close |= set(np.array(sequence)[levels < maximum_filter1d(levels, 2 * gap + 1)].tolist())
    return close | {index for members in links.copies if members[0] in close for index in members}


def _notes(missing: Sequence[str], counts: Counter[str], units: Sequence[_Unit], group_by: str | None) -> Iterator[str]:
    for split in missing:
        how = f"held out {counts[split]} scenes" if counts[split] else "too few independent scenes to hold any out"
        yield f"The data has no {split} split: {how}."
    if not group_by and (linked := sum(len(unit.scenes) for unit in units if unit.whole and len(unit.scenes) > 1)):
        yield f"{linked} scenes are copies or neighbours of others, and were placed together with them."
    if cut := sum(len(unit.scenes) for unit in units if not unit.whole):
        yield (
            f"{cut} scenes form sequences that are too long to hold out whole, so blocks of them are held out. "
            "Scores on a new sequence may be lower."
        )
    if counts[LEFT_OUT]:
        yield f"{counts[LEFT_OUT]} scenes are left out, because they are too close to held-out scenes."
