"""Small signatures of files, a fast search for similar ones, and a close comparison of two images."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

_THUMBNAIL = 16
_NEIGHBOURS = 4
_EXHAUSTIVE_UP_TO, _LEAF, _TREES = 4096, 1024, 4
_FEWEST_LEVELS, _FEWEST_OUTLINES = 16, 16
_COMPARED_SIDE, _BLOCK = 512, 4
_TOLERANCE, _FAINT = 0.1, 0.04
"""In standard deviations of an image: what compression may change in a block, and the detail that it may erase."""
_UNSHARED = 0.3
"""The energy by which two copies' fine detail may differ, as a share of that detail. Independent noise gives 2."""


def _grey(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return Image.fromarray(pixels).convert("F")
    finite = np.where(np.isfinite(pixels), pixels, 0) if pixels.dtype.kind == "f" else pixels
    return Image.fromarray(finite.mean(2, dtype=np.float32))


def thumbnail(pixels: np.ndarray) -> bytes | None:
    """An image's 16×16 grey levels with zero mean and unit length, as float16. A blank image has none."""
    levels = np.asarray(_grey(pixels).resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BOX), np.float64).ravel()
    centred = levels - levels.mean()
    length = np.linalg.norm(centred)
    return (centred / length).astype(np.float16).tobytes() if length > 1e-5 * np.abs(levels).max() else None


def vectors(thumbnails: Sequence[bytes]) -> np.ndarray:
    """Thumbnails as (N, 256). The dot product of two is their correlation, and 1 less that is their distance."""
    rows = np.frombuffer(b"".join(thumbnails), np.float16).reshape(-1, _THUMBNAIL**2).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


def checksum(pixels: np.ndarray) -> bytes | None:
    """A hash of a label map or a depth map. A blank one has none."""
    if pixels.min() == pixels.max():
        return None
    return hashlib.sha1(np.ascontiguousarray(pixels).data, usedforsecurity=False).digest()


def is_detailed(pixels: np.ndarray) -> bool:
    """Whether a map has too many different rows and columns to equal another one by chance."""
    return all(len({line.tobytes() for line in lines}) >= _FEWEST_OUTLINES for lines in (pixels, pixels.swapaxes(0, 1)))


def neighbours(rows: np.ndarray, within: float, sides: np.ndarray | None = None) -> dict[tuple[int, int], float]:
    """For each row, its few nearest rows within a distance, as {(lower index, higher index): distance}.

    With `sides`, only rows on different sides are compared. Large sets are searched through a forest of random
    projection trees, in O(N log N).
    """
    found: dict[tuple[int, int], float] = {}
    random = np.random.default_rng(0)
    everything = np.arange(len(rows))
    if len(rows) <= _EXHAUSTIVE_UP_TO:
        leaves = [everything]
    else:
        depth = int(np.ceil(np.log2(len(rows) / _LEAF)))
        trees = (rows @ random.standard_normal((rows.shape[1], depth), np.float32) for _ in range(_TREES))
        leaves = [leaf for projections in trees for leaf in _leaves(everything, projections)]
    for leaf in leaves:
        members = rows[leaf]
        similarity = members @ members.T
        np.fill_diagonal(similarity, -np.inf)
        if sides is not None:
            similarity[sides[leaf, None] == sides[leaf]] = -np.inf
        for _ in range(_NEIGHBOURS):
            nearest = similarity.argmax(1)
            distances = 1 - similarity[np.arange(len(leaf)), nearest]
            if not len(close := np.flatnonzero(distances <= within)):
                break
            ends = np.sort([leaf[close], leaf[nearest[close]]], axis=0).tolist()
            found.update(zip(zip(*ends, strict=True), distances[close].tolist(), strict=True))
            similarity[close, nearest[close]] = -np.inf
    return found


def _leaves(indices: np.ndarray, projections: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the rows at the median of each column of `projections` (N, depth) in turn."""
    if not projections.shape[1]:
        yield indices
        return
    for half in np.array_split(indices[projections[indices, 0].argsort(kind="stable")], 2):
        yield from _leaves(half, projections[:, 1:])


def is_copy(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two images are one, but for compression and resizing.

    Two shots of one subject are no copies: their fine detail differs, or something has moved in some small block.
    """
    from scipy.ndimage import uniform_filter

    if any(len(np.unique(pixels[..., 0])) <= _FEWEST_LEVELS for pixels in (first, second)):
        return False  # Simple drawings can be equal by chance.
    if np.array_equal(first, second, equal_nan=True):
        return True
    # At half the smaller size, little is left of what compression and resampling add.
    halves = np.minimum(first.shape[:2], second.shape[:2]) // 2
    rows, columns = np.clip(halves, _BLOCK, _COMPARED_SIDE) // _BLOCK
    size = (int(columns) * _BLOCK, int(rows) * _BLOCK)
    greys = np.stack([np.asarray(_grey(pixels).resize(size, Image.Resampling.BILINEAR)) for pixels in (first, second)])
    if not (spreads := greys.std((1, 2), keepdims=True)).all():
        return False
    greys = (greys - greys.mean((1, 2), keepdims=True)) / spreads
    details = greys - uniform_filter(greys, (1, 3, 3))

    def block_rms(values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.square(values).reshape(rows, _BLOCK, columns, _BLOCK).mean((1, 3)))

    detail = np.maximum(block_rms(details[0]), block_rms(details[1]))
    nothing_moved = (block_rms(greys[0] - greys[1]) <= _TOLERANCE + detail).all()
    # Blocks with strong edges are scaled down, so that they do not drown out the noise that tells two shots apart.
    usual = max(float(np.median(detail)), _FAINT)
    scale = usual / np.maximum(detail, usual)
    unshared = np.square(scale * block_rms(details[0] - details[1])).sum()
    return bool(nothing_moved and unshared <= _UNSHARED * np.square(scale * detail).sum())
