"""Find leaks between the user's own splits: files that are in two of them, and scenes that are very similar."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ..errors import UserError, listing
from ..hardware import cores
from .config import DataConfig
from .scenes import SPLITS, Scene
from .signatures import is_copy, is_detailed, neighbours
from .similarity import NEAR_DISTANCE, Signatures
from .workers import worker_pool

_EXAMPLES_IN_NOTE = 5
_CANDIDATES_PER_IMAGE = 2


class _Match(NamedTuple):
    """Two scenes of different splits that look alike in one modality."""

    modality: str
    first: Scene
    second: Scene

    def __str__(self) -> str:
        scenes = sorted((self.first, self.second), key=lambda scene: SPLITS.index(scene.split))
        return " and ".join(f"{scene.place(self.modality)} ({scene.split})" for scene in scenes)


def check_leaks(config: DataConfig, scenes: Sequence[Scene], signatures: Signatures) -> list[str]:
    """Refuse copies across splits, and return notes on scenes that are only very similar."""
    if len({scene.split for scene in scenes}) < 2:
        return []
    split_numbers = np.array([SPLITS.index(scene.split) for scene in scenes])
    candidates: list[_Match] = []
    near: set[tuple[int, int]] = set()
    for name, thumbnails in signatures.thumbnails.items():
        split_of_row = split_numbers[thumbnails.scenes]
        pairs = neighbours(thumbnails.rows, NEAR_DISTANCE, sides=split_of_row)
        for first, second in _nearest_to_held_out(pairs, split_of_row):
            candidates.append(_Match(name, scenes[thumbnails.scenes[first]], scenes[thumbnails.scenes[second]]))
        near.update(thumbnails.unusually_close(pairs))
    problems = [f"{match} are the same image" for match in _confirmed_copies(config, candidates)]
    problems += [f"{match} are the same map" for match in _leaked_maps(config, scenes, signatures)]
    if problems:
        raise UserError(
            f"these files are in two splits, which would inflate the scores; remove one of each:{listing(problems)}"
        )
    if not near:
        return []
    # The note gives scene names and not paths, so that the manifest does not depend on where the files are.
    examples = []
    for pair in sorted(near):
        examples.append(" and ".join(f"{scenes[index].name} ({scenes[index].split})" for index in pair))
    return [
        "Some scenes are very similar to scenes of another split. If they are neighbours, as frames of a video are, "
        f"the scores will be too high:{listing(examples, _EXAMPLES_IN_NOTE)}"
    ]


def _nearest_to_held_out(pairs: Mapping[tuple[int, int], float], split_of_row: np.ndarray) -> list[tuple[int, int]]:
    """Keep each held-out image's closest few pairs. This bounds the files to read again if all images look alike."""
    by_held_out_row = defaultdict(list)
    for pair in sorted(pairs, key=lambda pair: pairs[pair]):
        held_out_row = max(pair, key=lambda row: split_of_row[row])
        by_held_out_row[held_out_row].append(pair)
    return sorted(pair for closest in by_held_out_row.values() for pair in closest[:_CANDIDATES_PER_IMAGE])


def _pixels(config: DataConfig, scene: Scene, modality: str) -> np.ndarray:
    return config.modalities[modality].pixels(scene.read(modality))


def _is_copy(config: DataConfig, match: _Match) -> bool:
    return is_copy(_pixels(config, match.first, match.modality), _pixels(config, match.second, match.modality))


def _confirmed_copies(config: DataConfig, candidates: Sequence[_Match]) -> list[_Match]:
    """Read the candidates' files again, and return those that a close comparison shows to be copies."""
    if not candidates:
        return []
    with worker_pool(min(cores(), len(candidates))) as pool:
        results = pool.map(partial(_is_copy, config), candidates, chunksize=8)
        return [match for match, confirmed in zip(candidates, results, strict=True) if confirmed]


def _leaked_maps(config: DataConfig, scenes: Sequence[Scene], signatures: Signatures) -> Iterator[_Match]:
    """Yield the label or depth maps that have no image, and equal a map of another split.

    Simple maps can be equal by chance, so they count only if half of a held-out split's maps are matched.
    """
    matches = defaultdict(list)
    for name, members in signatures.equal:
        if name in signatures.thumbnails:
            continue  # Images are compared by their thumbnails.
        holders = [scenes[index] for index in members]
        splits_with_image = {scene.split for scene in holders if signatures.has_image(scene)}
        if len(splits_with_image) > 1:
            continue  # A map that belongs to images of two splits is merely a common one.
        by_split = {scene.split: scene for scene in holders}
        splits = [split for split in SPLITS if split in by_split]
        for earlier, later in combinations(splits, 2):
            matches[name, earlier, later].append(_Match(name, by_split[earlier], by_split[later]))

    file_counts = Counter((name, scene.split) for scene in scenes for name in scene.files)
    for (name, _, held_out_split), found in matches.items():
        half_are_matched = len(found) >= max(2, file_counts[name, held_out_split] / 2)
        for match in found:
            if half_are_matched or is_detailed(_pixels(config, match.first, name)):
                yield match
