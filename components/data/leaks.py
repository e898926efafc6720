"""Find what the splits that the user gave have in common."""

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
from .similarity import NEAR, Contents
from .workers import worker_pool

_EXAMPLES, _COMPARED = 5, 2


class _Match(NamedTuple):
    """Two scenes of different splits that look alike in one modality."""

    modality: str
    first: Scene
    second: Scene

    def __str__(self) -> str:
        scenes = sorted((self.first, self.second), key=lambda scene: SPLITS.index(scene.split))
        return " and ".join(f"{scene.place(self.modality)} ({scene.split})" for scene in scenes)


def check_leaks(config: DataConfig, scenes: Sequence[Scene], contents: Contents) -> list[str]:
    """Refuse copies across splits, and return notes on scenes that are only very similar."""
    if len({scene.split for scene in scenes}) < 2:
        return []
    sides = np.array([SPLITS.index(scene.split) for scene in scenes])
    candidates: list[_Match] = []
    near: set[tuple[int, int]] = set()
    for name, images in contents.images.items():
        pairs = neighbours(images.rows, NEAR, sides[images.scenes])
        likely = _nearest_to_held_out(pairs, sides[images.scenes])
        candidates += [_Match(name, scenes[images.scenes[a]], scenes[images.scenes[b]]) for a, b in likely]
        near |= images.near(pairs).keys()
    problems = [f"{match} are the same image" for match in _copies(config, candidates)]
    problems += [f"{match} are the same map" for match in _leaked_maps(config, scenes, contents)]
    if problems:
        raise UserError(
            f"these files are in two splits, which would flatter the scores; remove one of each:{listing(problems)}"
        )
    if not near:
        return []
    # By scene name, so that the manifest does not depend on where the files lie.
    examples = [" and ".join(f"{scenes[i].name} ({scenes[i].split})" for i in pair) for pair in sorted(near)]
    return [
        "Some scenes are very similar to scenes of another split. If they are neighbours, as frames of a video are, "
        f"the scores will be too high:{listing(examples, _EXAMPLES)}"
    ]


def _nearest_to_held_out(pairs: Mapping[tuple[int, int], float], sides: np.ndarray) -> list[tuple[int, int]]:
    """Each held-out image's closest few pairs. This bounds the files to read again where all images look alike."""
    closest = defaultdict(list)
    for pair in sorted(pairs, key=pairs.__getitem__):
        closest[max(pair, key=sides.__getitem__)].append(pair)
    return sorted(pair for own in closest.values() for pair in own[:_COMPARED])


def _pixels(config: DataConfig, scene: Scene, modality: str) -> np.ndarray:
    return config.modalities[modality].pixels(scene.read(modality))


def _is_copy(config: DataConfig, match: _Match) -> bool:
    return is_copy(_pixels(config, match.first, match.modality), _pixels(config, match.second, match.modality))


def _copies(config: DataConfig, candidates: Sequence[_Match]) -> list[_Match]:
    """Read the candidates again, and compare them closely."""
    if not candidates:
        return []
    with worker_pool(min(cores(), len(candidates))) as pool:
        verdicts = pool.map(partial(_is_copy, config), candidates, chunksize=8)
        return [match for match, verdict in zip(candidates, verdicts, strict=True) if verdict]


def _leaked_maps(config: DataConfig, scenes: Sequence[Scene], contents: Contents) -> Iterator[_Match]:
    """Label or depth maps without an image that equal a map of another split.

    Simple maps can be equal by chance, so they count only if half of a held-out split's maps are matched.
    """
    matches = defaultdict(list)
    for name, members in contents.equal:
        holders = [scenes[index] for index in members]
        if name in contents.images or len({scene.split for scene in holders if contents.has_image(scene)}) > 1:
            continue  # Images are compared elsewhere, and a map that fits images of two splits is a common one.
        by_split = {scene.split: scene for scene in holders}
        for first, second in combinations((split for split in SPLITS if split in by_split), 2):
            matches[name, first, second].append(_Match(name, by_split[first], by_split[second]))
    totals = Counter((name, scene.split) for scene in scenes for name in scene.files)
    for (name, _, split), own in matches.items():
        wholesale = len(own) >= max(2, totals[name, split] / 2)
        yield from (match for match in own if wholesale or is_detailed(_pixels(config, match.first, name)))
