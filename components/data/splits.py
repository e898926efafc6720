"""Hold scenes out when the data brings no `val` or `test` split."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..errors import UserError
from ..stored import fraction
from .scenes import Scene, match_key

_FEWEST_SCENES, _FEWEST_GROUPS = 8, 3
"""Fewer than this with one set of modalities are all needed for training."""


def _unit(scene: Scene, pattern: str | None) -> str:
    """The name under which a scene moves, together with others of that name."""
    if pattern is None:
        return match_key(scene.name)
    if (match := re.search(pattern, scene.name)) is None:
        raise UserError(f"data.group_by: the pattern finds nothing in the scene name '{scene.name}'")
    return match_key(match[1 if match.groups() else 0] or "")


def hold_out(scenes: Sequence[Scene], share: float, group_by: str | None = None) -> list[str]:
    """Move training scenes to each missing split, and say what was done.

    A hash of its name decides where a scene or a group goes, so adding scenes moves no other. If that leaves a split
    with none of those that have some set of modalities, the one with the most extreme hash goes there.
    """
    present = {scene.split for scene in scenes}
    units = defaultdict(list)
    for scene in (scene for scene in scenes if scene.split == "train"):
        units[_unit(scene, group_by)].append(scene)
    for scene in (scene for scene in scenes if group_by and scene.split != "train"):
        if (unit := _unit(scene, group_by)) in units:
            raise UserError(
                f"data.group_by: '{unit}' is in both train and {scene.split}, which would flatter the scores"
            )
    alike = defaultdict(list)
    for unit, members in units.items():
        alike[max(members, key=lambda scene: len(scene.files)).group].append(unit)
    notes = []
    for split in (split for split in ("val", "test") if split not in present and share):
        moved = []
        for names in (
            names for names in alike.values() if len(names) >= (_FEWEST_GROUPS if group_by else _FEWEST_SCENES)
        ):
            ranked = sorted((_rank(name, split), name) for name in names if units[name][0].split == "train")[:-1]
            for name in [name for rank, name in ranked if rank < share] or [name for _, name in ranked[:1]]:
                moved += units[name]
        for scene in moved:
            scene.split = split
        how = (
            f"held out {len(moved)} scenes, chosen by a hash of their names"
            if moved
            else "too few scenes to hold any out"
        )
        notes.append(f"The data has no {split} split: {how}.")
    return notes


def _rank(name: str, split: str) -> float:
    position = fraction("split", name)
    return position if split == "val" else 1 - position
