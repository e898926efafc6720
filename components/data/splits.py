"""Hold scenes out when the data brings no `val` or `test` split."""

from collections import defaultdict
from collections.abc import Sequence

from ..stored import fraction
from .layout import Scene, match_key

_SMALLEST_GROUP = 8
"""Fewer scenes than this with one set of modalities are all needed for training."""


def hold_out(scenes: Sequence[Scene], share: float) -> list[str]:
    """Move training scenes to each missing split, and say what was done.

    A hash of its name decides where a scene goes, so adding scenes moves no other. If that leaves a split with none
    of some group, the group's scene with the most extreme hash goes there.
    """
    present = {scene.split for scene in scenes}
    groups = defaultdict(list)
    for scene in scenes:
        if scene.split == "train":
            groups[scene.group].append(scene)
    notes = []
    for split in ("val", "test"):
        if split in present or share == 0:
            continue
        moved = 0
        for members in (members for members in groups.values() if len(members) >= _SMALLEST_GROUP):
            ranked = sorted(((_rank(s, split), s) for s in members if s.split == "train"), key=lambda pair: pair[0])
            for scene in [scene for rank, scene in ranked[:-1] if rank < share] or [s for _, s in ranked[:-1][:1]]:
                scene.split = split
                moved += 1
        how = f"held out {moved} scenes, chosen by a hash of their names" if moved else "too few scenes to hold any out"
        notes.append(f"The data has no {split} split: {how}.")
    return notes


def _rank(scene: Scene, split: str) -> float:
    position = fraction("split", match_key(scene.name))
    return position if split == "val" else 1 - position
