"""Which scenes belong together: copies, near-duplicates, and sequences such as video frames or a scan's slices.

Scenes are given by their positions in a list. Distances are those of `signatures.vectors`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .config import DataConfig
from .scenes import Scene, match_key
from .signatures import neighbours, vectors

NEAR, _DUPLICATE = 0.03, 0.005
_SHARE_OF_TYPICAL = 0.1
"""Where all images look alike, as from a fixed camera, near ones must be this much closer than typical ones."""
_MOST_DUPLICATES = 16
"""More duplicates than this in one chain are a slow video, and not copies of one image."""
_WINDOW, _TO_START, _TO_CONTINUE = 9, 7, 5
"""Of this many steps from one image to the next, how many must be alike for a sequence to start, and to continue."""
_REFERENCES, _RUN_ENDS = 256, 64


class Images(NamedTuple):
    """The thumbnails of one modality."""

    scenes: list[int]
    rows: np.ndarray
    """(len(scenes), 256)"""

    def reference_similarities(self) -> np.ndarray:
        """Each image's correlation with an even sample of the images, in rising order. Its own counts as -1."""
        sample = np.linspace(0, len(self.rows) - 1, min(len(self.rows), _REFERENCES)).astype(int)
        similarities = self.rows @ self.rows[sample].T
        similarities[sample, np.arange(len(sample))] = -1
        similarities.sort(1)
        return similarities

    def near(self, pairs: Mapping[tuple[int, int], float]) -> dict[tuple[int, int], float]:
        """Those of the `neighbours` that are much closer than is typical, by their scenes."""
        if not pairs:
            return {}
        similarities = self.reference_similarities()
        limits = _SHARE_OF_TYPICAL * (1 - similarities[:, similarities.shape[1] // 2])
        return {
            (self.scenes[a], self.scenes[b]): distance
            for (a, b), distance in pairs.items()
            if distance <= min(limits[a], limits[b])
        }


class Contents:
    """The signatures of a list of scenes, by modality."""

    def __init__(self, config: DataConfig, signatures: Sequence[Mapping[str, bytes]]) -> None:
        self.images: dict[str, Images] = {}
        self.equal: list[tuple[str, list[int]]] = []
        """A modality, and two or more scenes that have the same signature in it."""
        for name, modality in config.modalities.items():
            own = {index: found[name] for index, found in enumerate(signatures) if name in found}
            if own and modality.kind == "image":
                self.images[name] = Images(list(own), vectors(list(own.values())))
            alike = defaultdict(list)
            for index, signature in own.items():
                alike[signature].append(index)
            self.equal += [(name, scenes) for scenes in alike.values() if len(scenes) > 1]

    def has_image(self, scene: Scene) -> bool:
        return not self.images.keys().isdisjoint(scene.files)


@dataclass
class Links:
    """Sets of scenes that belong together."""

    copies: list[list[int]] = field(default_factory=list)
    """Sets that hold one picture. No two overlap."""
    duplicates: list[tuple[int, int]] = field(default_factory=list)
    near: list[tuple[int, int]] = field(default_factory=list)
    sequences: list[list[int]] = field(default_factory=list)
    """Each is in order."""


def connected(sets: Iterable[Sequence[int]]) -> list[list[int]]:
    """Merge the sets that overlap. The result is sorted."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.array([(members[0], member) for members in sets for member in members], int).reshape(-1, 2)
    size = int(edges.max(initial=0)) + 1
    labels = connected_components(coo_array((np.ones(len(edges)), edges.T), (size, size)), directed=False)[1].tolist()
    merged = defaultdict(list)
    for member in np.unique(edges).tolist():
        merged[labels[member]].append(member)
    return list(merged.values())


def name_order(name: str) -> list[str | int]:
    """A name as text and numbers in turn, so that `frame9` sorts before `frame10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", match_key(name)))]


def find_links(scenes: Sequence[Scene], contents: Contents) -> Links:
    """The links among the training scenes."""
    training = {index for index, scene in enumerate(scenes) if scene.split == "train"}
    equal = []
    for name, members in contents.equal:
        members = [index for index in members if index in training]
        # Different images may well have equal label maps.
        if name in contents.images or sum(contents.has_image(scenes[index]) for index in members) <= 1:
            equal.append(members)

    links = Links()
    for images in contents.images.values():
        own = _subset(images, sorted(training.intersection(images.scenes)))
        near = own.near(neighbours(own.rows, NEAR))
        links.near += near
        links.duplicates += [pair for pair, distance in near.items() if distance <= _DUPLICATE]
    chains = [chain for chain in connected(links.duplicates) if len(chain) <= _MOST_DUPLICATES]
    links.copies = connected([*equal, *chains])

    distinct = training - {index for members in links.copies for index in members[1:]}
    names = {index: name_order(scenes[index].name) for index in sorted(distinct)}
    ordered = sorted(names, key=names.__getitem__)
    for images in contents.images.values():
        having = set(images.scenes)
        own = _subset(images, [index for index in ordered if index in having])
        runs = _join_repeats(own.rows, list(_runs(own, [names[index] for index in own.scenes])))
        links.sequences += [own.scenes[run] for run in runs]
    return links


def _subset(images: Images, scenes: list[int]) -> Images:
    return Images(scenes, images.rows[np.searchsorted(images.scenes, scenes)])


def _steps(rows: np.ndarray) -> np.ndarray:
    """The correlation of each image with the next."""
    return np.asarray(np.einsum("ij,ij->i", rows[:-1], rows[1:]))


def _runs(images: Images, names: Sequence[list[str | int]]) -> Iterator[slice]:
    """The stretches, in name order, where most images are among the most similar to the next."""
    from scipy.ndimage import binary_propagation

    if len(names) <= _TO_START:
        return
    similarities = images.reference_similarities()
    most_similar = min(len(names) // 3, 8 + similarities.shape[1] // 64)  # From a third of a few images to 5% of many.
    bars = similarities[:, -most_similar]
    alike = _steps(images.rows) >= np.maximum(bars[:-1], bars[1:]) - 1e-5
    window = np.ones(min(_WINDOW, len(alike)))
    counts = np.convolve(alike, window, "valid")
    in_sequence = np.convolve(binary_propagation(counts >= _TO_START, mask=counts >= _TO_CONTINUE), window) > 0
    # A quick turn of the camera does not end a sequence whose names count on.
    counts_on = [len(a) == len(b) and sum(x != y for x, y in zip(a, b, strict=True)) == 1 for a, b in pairwise(names)]
    ends = np.flatnonzero(~(in_sequence & (alike | counts_on))) + 1
    yield from (slice(start, stop) for start, stop in pairwise([0, *ends.tolist(), len(names)]) if stop - start > 1)


def _join_repeats(rows: np.ndarray, runs: Sequence[slice]) -> list[slice]:
    """Join each run to the one before if it shows the same subject, as a patient's second scan does."""
    joined = list(runs[:1])
    for before, run in pairwise(runs):
        first, second = rows[before][-_RUN_ENDS:], rows[run][:_RUN_ENDS]
        usual_step = np.median(np.concatenate([_steps(first), _steps(second)]))
        if before.stop == run.start and (first @ second.T).max() >= usual_step:
            joined[-1] = slice(joined[-1].start, run.stop)
        else:
            joined.append(run)
    return joined
