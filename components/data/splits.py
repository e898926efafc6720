"""Hold scenes out when the data has no `val` or `test` split.

Scenes move in units, so that related ones never straddle two splits. A unit is a group that `group_by` names, a cluster
of linked scenes, or a block of a cluster that is too large to hold out whole. Splits are filled separately for each
set of modalities, so that pairs and unpaired images each give up their `share`.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from ..errors import UserError
from ..stored import fraction
from .scenes import SPLITS, Scene, match_key, printable
from .similarity import Links, connected, name_order

LEFT_OUT = "left out"
"""The split of a scene that is too close to a held-out one to be used."""

# With fewer scenes, or fewer `group_by` groups, of one set of modalities, all are needed for training.
_MIN_SCENES = 8
_MIN_GROUPS = 3

_LONG_CLUSTER = 40
"""A cluster of this many scenes may be cut into blocks."""
_MAX_OVERSHOOT = 2.5
"""How many times its share a split may get by taking a cluster whole."""
_MIN_BLOCKS = 3
_MAX_GAP_SHARE = 0.1
"""The gap beside a held-out block is half a block, but at most half this share of the sequence."""


@dataclass
class _Unit:
    """Scenes that go to one split together."""

    scenes: list[Scene]
    position: float | None
    """From 0 to 1. Units near 0 go to `val` and units near 1 to `test`. With None, it stays in training."""
    whole: bool = True
    """Whether it is a whole cluster or group, and not a block of one."""
    placed_before: bool = False
    """Whether an earlier `prepare` placed any of its scenes."""

    def __post_init__(self) -> None:
        # A unit counts towards its largest set of modalities, and its size is the number of scenes with that set.
        self.modalities, self.size = _largest_modality_set(self.scenes)


def _largest_modality_set(scenes: Sequence[Scene]) -> tuple[str, int]:
    """Return the largest set of modalities among the scenes, as in `labels+photo`, and how many scenes have it."""
    modalities = max(scenes, key=lambda scene: len(scene.files)).group
    return modalities, sum(scene.group == modalities for scene in scenes)


def missing_splits(scenes: Sequence[Scene], share: float) -> list[str]:
    """Return the splits that `hold_out` would fill."""
    if not share:
        return []
    present = {scene.split for scene in scenes}
    return [split for split in ("val", "test") if split not in present]


def check_groups(scenes: Sequence[Scene], group_by: str | None) -> None:
    """Refuse a `group_by` group that the user's own splits put both in training and in another split."""
    if not group_by:
        return
    training_groups = {_group_name(scene, group_by) for scene in scenes if scene.split == "train"}
    for scene in scenes:
        name = _group_name(scene, group_by)
        if scene.split != "train" and name in training_groups:
            raise UserError(
                f"data.group_by: '{name}' is in both train and {scene.split}, which would inflate the scores"
            )


def _group_name(scene: Scene, pattern: str | None) -> str:
    """Return the pattern's first capture group in the scene's name, or its whole match. No pattern gives the name."""
    if not pattern:
        return match_key(scene.name)
    match = re.search(pattern, scene.name)
    if match is None:
        raise UserError(f"data.group_by: the pattern finds nothing in the scene name '{printable(scene.name)}'")
    name = match[1] if match.groups() else match[0]
    return match_key(name or "")


def hold_out(
    scenes: Sequence[Scene],
    share: float,
    group_by: str | None = None,
    links: Links | None = None,
    placed: dict[str, str] | None = None,
) -> list[str]:
    """Move training scenes to each missing split, or to `LEFT_OUT`, and return notes on what was done.

    Scenes that `links` or `group_by` tie together move together. `placed` has the split that an earlier call gave to
    each scene, by name. Those scenes keep their splits, and this call adds its own choices to it.
    """
    check_groups(scenes, group_by)
    missing = missing_splits(scenes, share)
    if not missing:
        return []
    links = links or Links()
    if group_by:
        links = Links(copies=links.copies)  # The user's groups take the place of clusters.
    if placed is None:
        placed = {}
    training = {index: scene for index, scene in enumerate(scenes) if scene.split == "train"}

    units = _group_units(training, group_by, links) if group_by else _cluster_units(training, share, links)
    by_modalities = defaultdict(list)
    for unit in units:
        _restore_splits(unit, placed, missing)
        by_modalities[unit.modalities].append(unit)
    for candidates in by_modalities.values():
        scene_count = sum(unit.size for unit in candidates)
        enough = len(candidates) >= _MIN_GROUPS if group_by else scene_count >= _MIN_SCENES
        if enough:
            for split in reversed(missing):  # If there is only enough for one split, it is `test`.
                _fill_split(split, candidates, share, limit_clusters=not group_by)

    placed.update((match_key(scene.name), scene.split) for scene in training.values())
    for index in _too_close(training, share, links):
        training[index].split = LEFT_OUT
    return _notes(missing, Counter(scene.split for scene in training.values()), units, group_by)


def _hashed_unit(scenes: list[Scene], group_by: str | None = None) -> _Unit:
    """Make a unit whose position is a hash of its first name, so that other scenes do not affect it."""
    first_name = min(_group_name(scene, group_by) for scene in scenes)
    return _Unit(scenes, position=fraction("split", first_name))


def _group_units(training: Mapping[int, Scene], group_by: str, links: Links) -> list[_Unit]:
    """Make a unit of each of the user's groups. Groups that share a picture are merged."""
    groups = defaultdict(list)
    for index, scene in training.items():
        groups[_group_name(scene, group_by)].append(index)
    merged = connected([*groups.values(), *links.copies])
    return [_hashed_unit([training[index] for index in members], group_by) for members in merged]


def _cluster_units(training: Mapping[int, Scene], share: float, links: Links) -> list[_Unit]:
    """Make a unit of each cluster of linked scenes, or of each of its blocks if it is too large to hold out whole."""
    totals = Counter(scene.group for scene in training.values())
    copies_of = {members[0]: members for members in links.copies}
    later_copies = {index for members in links.copies for index in members[1:]}
    singletons = [[index] for index in training]
    clusters = connected([*singletons, *links.copies, *links.near, *links.sequences])
    whole_units = [_hashed_unit([training[index] for index in members]) for members in clusters]

    def is_too_large(unit: _Unit, max_share: float) -> bool:
        own_share = unit.size / totals[unit.modalities]
        is_long = unit.size >= _LONG_CLUSTER and own_share > max_share
        is_half_of_the_data = unit.size >= _MIN_SCENES and own_share >= 0.5
        return is_long or is_half_of_the_data

    # Once one sequence must be cut, the other long ones are too, so that the held-out scenes come from all of them.
    modalities_to_cut = {unit.modalities for unit in whole_units if is_too_large(unit, _MAX_OVERSHOOT * share)}
    units: list[_Unit] = []
    for members, unit in zip(clusters, whole_units, strict=True):
        if unit.modalities in modalities_to_cut and is_too_large(unit, share):
            distinct = [index for index in members if index not in later_copies]
            distinct.sort(key=lambda index: name_order(training[index].name))
            frames = [[training[copy] for copy in copies_of.get(index, [index])] for index in distinct]
            units += _block_units(frames, unit.modalities, share)
        else:
            units.append(unit)
    return units


def _block_units(frames: Sequence[list[Scene]], modalities: str, share: float) -> Iterator[_Unit]:
    """Cut a sequence into contiguous blocks, which have equal numbers of frames with these `modalities`.

    A frame is a scene with its copies. The first block is meant for `val` and the last for `test`, as each then borders
    on training at one end only.
    """
    counted = [number for number, frame in enumerate(frames) if any(scene.group == modalities for scene in frame)]
    block_count = min(len(counted), max(_MIN_BLOCKS, round(1 / share)))
    cuts = [counted[len(counted) * block // block_count] for block in range(block_count)]
    cuts.append(counted[-1] + 1)
    for block, (start, stop) in enumerate(pairwise(cuts)):
        if block == 0:
            position = 0.0
        elif block == block_count - 1:
            position = 1.0
        else:
            position = 0.5
        yield _Unit(list(chain(*frames[start:stop])), position, whole=block_count == 1)
    outside_blocks = list(chain(*frames[: cuts[0]], *frames[cuts[-1] :]))
    if outside_blocks:
        yield _Unit(outside_blocks, position=None, whole=False)


def _restore_splits(unit: _Unit, placed: Mapping[str, str], missing: Sequence[str]) -> None:
    """Give scenes their earlier splits. New scenes follow the rest of their cluster or group."""
    earlier_splits = [placed.get(match_key(scene.name)) for scene in unit.scenes]
    valid_splits = {split for split in earlier_splits if split in ("train", *missing)}
    unit.placed_before = bool(valid_splits)
    split_of_new_scenes = "train"
    if unit.whole and len(valid_splits) == 1:
        (split_of_new_scenes,) = valid_splits
    for scene, split in zip(unit.scenes, earlier_splits, strict=True):
        scene.split = split if split and split in valid_splits else split_of_new_scenes


def _fill_split(split: str, units: Sequence[_Unit], share: float, limit_clusters: bool) -> None:
    """Move to `split` the new units that lie within `share` of its end. If it is still empty, move the best unit.

    With `limit_clusters`, a unit of several scenes may not make the split much larger than `share`, or take most of the
    training scenes.
    """
    sizes = Counter(scene.split for unit in units for scene in unit.scenes if scene.group == unit.modalities)
    total = sizes.total()
    target_size = share * total

    def distance_from_end(unit: _Unit) -> float:
        assert unit.position is not None
        return unit.position if split == "val" else 1 - unit.position

    def is_limited(unit: _Unit) -> bool:
        return limit_clusters and unit.size > 1

    def training_can_spare(unit: _Unit) -> bool:
        # Training keeps half of the scenes, or less if the two held-out splits are meant to be large.
        must_keep = min(0.5, 1 - 3 * share) * total if is_limited(unit) else 0
        return sizes["train"] - unit.size >= max(must_keep, 1)

    def overshoots(unit: _Unit) -> bool:
        is_full = sizes[split] >= target_size
        would_be_too_large = sizes[split] + unit.size > _MAX_OVERSHOOT * share * total
        return is_limited(unit) and (is_full or would_be_too_large)

    def fallback_order(unit: _Unit) -> tuple[bool, float, float]:
        """Prefer new units, then those that exceed the target least, then those nearest to the split's end."""
        size = max(unit.size, target_size) if limit_clusters else 0
        return unit.placed_before, size, distance_from_end(unit)

    def move(unit: _Unit) -> None:
        sizes[split] += unit.size
        sizes["train"] -= unit.size
        for scene in unit.scenes:
            scene.split = split

    movable = [
        unit for unit in units if unit.position is not None and all(scene.split == "train" for scene in unit.scenes)
    ]
    picked = [unit for unit in movable if not unit.placed_before and distance_from_end(unit) < share]
    for unit in sorted(picked, key=distance_from_end):
        if training_can_spare(unit) and not overshoots(unit):
            move(unit)
    if sizes[split] == 0:
        spare = [unit for unit in movable if training_can_spare(unit)]
        if spare:
            move(min(spare, key=fallback_order))


def _too_close(training: Mapping[int, Scene], share: float, links: Links) -> set[int]:
    """Return the scenes that duplicate one in a later split, or lie within half a block of one in their sequence.

    The order of the splits is `train`, `val`, `test`.
    """
    from scipy.ndimage import maximum_filter1d

    split_number = {index: SPLITS.index(scene.split) for index, scene in training.items()}
    too_close = set()
    for members in (*links.copies, *links.duplicates):
        latest = max(split_number[index] for index in members)
        too_close |= {index for index in members if split_number[index] < latest}
    for sequence in links.sequences:
        numbers = np.array([split_number[index] for index in sequence])
        if numbers.min() == numbers.max():
            continue
        modalities, _ = _largest_modality_set([training[index] for index in sequence])
        counted = [frame for frame, index in enumerate(sequence) if training[index].group == modalities]
        length = counted[-1] - counted[0] + 1
        gap = math.ceil(min(share, _MAX_GAP_SHARE) * length / 2)
        latest_nearby = maximum_filter1d(numbers, size=2 * gap + 1)
        too_close.update(np.array(sequence)[numbers < latest_nearby].tolist())
    # Only the first of a set of copies is in a sequence, and the others follow it.
    for members in links.copies:
        if members[0] in too_close:
            too_close.update(members)
    return too_close


def _notes(missing: Sequence[str], counts: Counter[str], units: Sequence[_Unit], group_by: str | None) -> list[str]:
    """Describe the outcome for the user. `counts` has the number of scenes in each split."""
    notes = []
    for split in missing:
        outcome = f"held out {counts[split]} scenes" if counts[split] else "too few independent scenes to hold any out"
        notes.append(f"The data has no {split} split: {outcome}.")
    linked = sum(len(unit.scenes) for unit in units if unit.whole and len(unit.scenes) > 1)
    if linked and not group_by:
        notes.append(f"{linked} scenes are copies or neighbours of others, and were placed together with them.")
    in_blocks = sum(len(unit.scenes) for unit in units if not unit.whole)
    if in_blocks:
        notes.append(
            f"{in_blocks} scenes form sequences that are too long to hold out whole, so blocks of them are held out. "
            "Scores on a new sequence may be lower."
        )
    if counts[LEFT_OUT]:
        notes.append(f"{counts[LEFT_OUT]} scenes are left out, because they are too close to held-out scenes.")
    return notes
