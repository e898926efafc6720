"""Find the scenes that belong together: copies, near-duplicates, and sequences such as video frames.

Scenes are given by their indices in a list. The distance of two images is 1 - the correlation of their thumbnails.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .config import DataConfig
from .scenes import Scene, match_key
from .signatures import neighbours, vectors

NEAR_DISTANCE = 0.03
_DUPLICATE_DISTANCE = 0.005
_SHARE_OF_TYPICAL_DISTANCE = 0.1
"""Where all images look alike, as from a fixed camera, near ones must also be within this share of the median."""
_MAX_DUPLICATES = 16
"""More duplicates than this in one chain are a slow video, and not copies of one image."""
_REFERENCE_IMAGES = 256
"""How many images each one is compared with, to learn what similarity is typical for it."""

# A transition is the change from one image to the next, in name order. A sequence starts where enough transitions in a
# window are smooth, and extends for as long as a smaller number are.
_WINDOW = 9
_SMOOTH_TO_START = 7
_SMOOTH_TO_CONTINUE = 5
_ROUNDING_ERROR = 1e-5
_COMPARED_AT_JOIN = 64
"""How many images at the facing ends of two sequences are compared, to decide whether to join them."""


class Thumbnails(NamedTuple):
    """The thumbnails of one image modality."""

    scenes: list[int]
    rows: np.ndarray
    """One unit vector for each scene, (N, 256)."""

    def subset(self, scenes: list[int]) -> "Thumbnails":
        """Return the thumbnails of some scenes, in the given order. `self.scenes` must be sorted."""
        return Thumbnails(scenes, self.rows[np.searchsorted(self.scenes, scenes)])

    def reference_similarities(self) -> np.ndarray:
        """Return each image's correlations with R evenly spaced images, (N, R), each row in rising order.

        An image's correlation with itself counts as -1.
        """
        count = len(self.rows)
        references = np.linspace(0, count - 1, min(count, _REFERENCE_IMAGES)).astype(int)
        similarities = self.rows @ self.rows[references].T
        similarities[references, np.arange(len(references))] = -1
        similarities.sort(axis=1)
        return similarities

    def unusually_close(self, pairs: Mapping[tuple[int, int], float]) -> dict[tuple[int, int], float]:
        """Keep the pairs from `neighbours` that are much closer than is typical, and key them by scene, not by row."""
        if not pairs:
            return {}
        similarities = self.reference_similarities()
        median_distances = 1 - similarities[:, similarities.shape[1] // 2]
        limits = _SHARE_OF_TYPICAL_DISTANCE * median_distances
        return {
            (self.scenes[first], self.scenes[second]): distance
            for (first, second), distance in pairs.items()
            if distance <= min(limits[first], limits[second])
        }


class Signatures:
    """The signatures of a list of scenes, arranged for comparison."""

    def __init__(self, config: DataConfig, signatures: Sequence[Mapping[str, bytes]]) -> None:
        self.thumbnails: dict[str, Thumbnails] = {}
        """By image modality."""
        self.equal: list[tuple[str, list[int]]] = []
        """Each item is a modality, and two or more scenes that have the same signature in it."""
        for name, modality in config.modalities.items():
            by_scene = {index: found[name] for index, found in enumerate(signatures) if name in found}
            if by_scene and modality.kind == "image":
                self.thumbnails[name] = Thumbnails(list(by_scene), vectors(list(by_scene.values())))
            by_signature = defaultdict(list)
            for index, signature in by_scene.items():
                by_signature[signature].append(index)
            self.equal += [(name, scenes) for scenes in by_signature.values() if len(scenes) > 1]

    def has_image(self, scene: Scene) -> bool:
        """Return whether a scene has an image, and not only label or depth maps."""
        return any(name in self.thumbnails for name in scene.files)


@dataclass
class Links:
    """Sets of scenes that belong together."""

    copies: list[list[int]] = field(default_factory=list)
    """Sets of scenes that hold the same picture. No two sets overlap."""
    duplicates: list[tuple[int, int]] = field(default_factory=list)
    """Pairs whose thumbnails are almost equal."""
    near: list[tuple[int, int]] = field(default_factory=list)
    """Pairs whose thumbnails are very similar. They include the duplicates."""
    sequences: list[list[int]] = field(default_factory=list)
    """Video frames or the slices of a scan, each in name order."""


def connected(sets: Iterable[Sequence[int]]) -> list[list[int]]:
    """Merge the sets that overlap. The result is sorted."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.array([(members[0], member) for members in sets for member in members], int).reshape(-1, 2)
    size = int(edges.max(initial=0)) + 1
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(size, size))
    _, components = connected_components(graph, directed=False)
    merged = defaultdict(list)
    for member in np.unique(edges).tolist():
        merged[int(components[member])].append(member)
    return list(merged.values())


def name_order(name: str) -> list[str | int]:
    """Return a natural sort key, of text and numbers in turn, so that `frame9` sorts before `frame10`."""
    parts = re.split(r"(\d+)", match_key(name))
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def find_links(scenes: Sequence[Scene], signatures: Signatures) -> Links:
    """Find the copies, near-duplicates and sequences among the training scenes."""
    training = {index for index, scene in enumerate(scenes) if scene.split == "train"}
    equal = []
    for name, members in signatures.equal:
        members = [index for index in members if index in training]
        # Different images may well have equal label maps, so a map links scenes only if at most one has an image.
        if name in signatures.thumbnails or sum(signatures.has_image(scenes[index]) for index in members) <= 1:
            equal.append(members)

    links = Links()
    for thumbnails in signatures.thumbnails.values():
        in_training = thumbnails.subset(sorted(training.intersection(thumbnails.scenes)))
        near = in_training.unusually_close(neighbours(in_training.rows, NEAR_DISTANCE))
        links.near += near
        links.duplicates += [pair for pair, distance in near.items() if distance <= _DUPLICATE_DISTANCE]
    chains = [chain for chain in connected(links.duplicates) if len(chain) <= _MAX_DUPLICATES]
    links.copies = connected([*equal, *chains])

    # In the search for sequences, the first of each set of copies stands for all of them.
    distinct = training - {index for members in links.copies for index in members[1:]}
    names = {index: name_order(scenes[index].name) for index in sorted(distinct)}
    in_name_order = sorted(names, key=lambda index: names[index])
    for thumbnails in signatures.thumbnails.values():
        with_thumbnail = set(thumbnails.scenes)
        ordered = thumbnails.subset([index for index in in_name_order if index in with_thumbnail])
        spans = _find_sequences(ordered, [names[index] for index in ordered.scenes])
        links.sequences += [ordered.scenes[span] for span in _join_same_subject(ordered.rows, spans)]
    return links


def _similarity_to_next(rows: np.ndarray) -> np.ndarray:
    """Return the correlation of each image with the next, (N - 1,)."""
    return np.asarray(np.einsum("ij,ij->i", rows[:-1], rows[1:]))


def _smooth_transitions(thumbnails: Thumbnails) -> np.ndarray:
    """Return whether each image and the next are among each other's most similar images, (N - 1,)."""
    similarities = thumbnails.reference_similarities()
    count, references = similarities.shape
    top_k = min(count // 3, 8 + references // 64)  # From a third of a few images to 5% of many.
    thresholds = similarities[:, -top_k]
    required = np.maximum(thresholds[:-1], thresholds[1:]) - _ROUNDING_ERROR
    return np.asarray(_similarity_to_next(thumbnails.rows) >= required)


def _differ_in_one_part(first: Sequence[str | int], second: Sequence[str | int]) -> bool:
    """Return whether two `name_order` keys differ only in one part, as a frame number does."""
    return len(first) == len(second) and sum(a != b for a, b in zip(first, second, strict=True)) == 1


def _find_sequences(thumbnails: Thumbnails, names: Sequence[list[str | int]]) -> list[slice]:
    """Return the spans of images, which must be in name order, where most transitions are smooth."""
    from scipy.ndimage import binary_propagation

    if len(names) <= _SMOOTH_TO_START:
        return []
    smooth = _smooth_transitions(thumbnails)
    window = np.ones(min(_WINDOW, len(smooth)))
    smooth_counts = np.convolve(smooth, window, "valid")
    # Hysteresis thresholding picks windows, and each picked window then marks all of its transitions.
    picked = binary_propagation(smooth_counts >= _SMOOTH_TO_START, mask=smooth_counts >= _SMOOTH_TO_CONTINUE)
    in_picked_window = np.convolve(picked, window) > 0
    # A quick turn of the camera does not end a sequence whose names keep counting.
    names_continue = [_differ_in_one_part(first, second) for first, second in pairwise(names)]
    continues = in_picked_window & (smooth | names_continue)
    boundaries = [0, *(np.flatnonzero(~continues) + 1).tolist(), len(names)]
    return [slice(start, stop) for start, stop in pairwise(boundaries) if stop - start > 1]


def _join_same_subject(rows: np.ndarray, spans: Sequence[slice]) -> list[slice]:
    """Join each sequence to the one just before it if they show one subject, as a patient's two scans do."""
    joined = list(spans[:1])
    for previous, span in pairwise(spans):
        tail = rows[previous][-_COMPARED_AT_JOIN:]
        head = rows[span][:_COMPARED_AT_JOIN]
        typical_similarity = np.median(np.concatenate([_similarity_to_next(tail), _similarity_to_next(head)]))
        if previous.stop == span.start and (tail @ head.T).max() >= typical_similarity:
            joined[-1] = slice(joined[-1].start, span.stop)
        else:
            joined.append(span)
    return joined
