"""Small signatures of files, a fast search for similar ones, and a close comparison of two images."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

_THUMBNAIL_SIDE = 16
_BLANK_CONTRAST = 1e-5
"""An image is blank if its thumbnail varies by less than this share of its level."""
_MIN_DISTINCT_LINES = 16

# The search for neighbours.
_NEIGHBOURS_PER_ROW = 4
_MAX_EXHAUSTIVE_ROWS = 4096
_LEAF_SIZE = 1024
_TREES = 4

# The comparison of two images. Grey levels are in standard deviations of their image.
_MAX_DRAWING_LEVELS = 16
_MAX_COMPARED_SIDE = 512
_BLOCK_SIDE = 4
_BLOCK_TOLERANCE = 0.1
"""How much compression may change a block."""
_FAINT_DETAIL = 0.04
"""The detail that compression may erase."""
_MAX_UNSHARED_DETAIL = 0.3
"""The energy by which two copies' fine detail may differ, as a share of that detail. Independent noise gives 2."""


def _grey(pixels: np.ndarray) -> Image.Image:
    """Convert (H, W, C) to one channel of floats. Values that are not finite count as 0."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return Image.fromarray(pixels).convert("F")
    finite = np.where(np.isfinite(pixels), pixels, 0) if pixels.dtype.kind == "f" else pixels
    return Image.fromarray(finite.mean(axis=2, dtype=np.float32))


def thumbnail(pixels: np.ndarray) -> bytes | None:
    """Return an image's 16×16 grey levels with zero mean and unit length, as float16, or None if it is blank."""
    small = _grey(pixels).resize((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), Image.Resampling.BOX)
    levels = np.asarray(small, np.float64).ravel()
    centred = levels - levels.mean()
    length = np.linalg.norm(centred)
    if length > _BLANK_CONTRAST * np.abs(levels).max():
        return (centred / length).astype(np.float16).tobytes()
    return None


def vectors(thumbnails: Sequence[bytes]) -> np.ndarray:
    """Return thumbnails as unit rows, (N, 256). A dot product is a correlation, and 1 - correlation is a distance."""
    rows = np.frombuffer(b"".join(thumbnails), np.float16).reshape(-1, _THUMBNAIL_SIDE**2).astype(np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    return rows


def checksum(pixels: np.ndarray) -> bytes | None:
    """Return a hash of a label map or a depth map, or None if it is blank."""
    if pixels.min() == pixels.max():
        return None
    return hashlib.sha1(np.ascontiguousarray(pixels).data, usedforsecurity=False).digest()


def is_detailed(pixels: np.ndarray) -> bool:
    """Return whether a map has too many different rows and columns to equal another one by chance."""
    distinct_rows = {row.tobytes() for row in pixels}
    distinct_columns = {column.tobytes() for column in pixels.swapaxes(0, 1)}
    return min(len(distinct_rows), len(distinct_columns)) >= _MIN_DISTINCT_LINES


def neighbours(rows: np.ndarray, within: float, sides: np.ndarray | None = None) -> dict[tuple[int, int], float]:
    """Find each row's few nearest rows within a distance, as {(lower index, higher index): distance}.

    `rows` (N, 256) comes from `vectors`. If `sides` (N,) gives each row a number, such as that of its split, only rows
    with different numbers are compared.
    """
    found: dict[tuple[int, int], float] = {}
    for bucket in _buckets(rows):
        members = rows[bucket]
        similarity = members @ members.T
        np.fill_diagonal(similarity, -np.inf)
        if sides is not None:
            similarity[sides[bucket, None] == sides[bucket]] = -np.inf
        for _ in range(_NEIGHBOURS_PER_ROW):
            nearest = similarity.argmax(axis=1)
            distances = 1 - similarity[np.arange(len(bucket)), nearest]
            close = np.flatnonzero(distances <= within)
            if len(close) == 0:
                break
            lower, higher = np.sort([bucket[close], bucket[nearest[close]]], axis=0).tolist()
            pairs = zip(lower, higher, strict=True)
            found.update(zip(pairs, distances[close].tolist(), strict=True))
            similarity[close, nearest[close]] = -np.inf  # The next round then finds the next nearest.
    return found


def _buckets(rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield sets of row indices within which to compare all pairs.

    A small set is one bucket. A large one gives the leaves of several random projection trees, so that the search is
    approximate and takes O(N log N).
    """
    indices = np.arange(len(rows))
    if len(rows) <= _MAX_EXHAUSTIVE_ROWS:
        yield indices
        return
    rng = np.random.default_rng(0)
    depth = int(np.ceil(np.log2(len(rows) / _LEAF_SIZE)))
    for _ in range(_TREES):
        directions = rng.standard_normal((rows.shape[1], depth), np.float32)
        yield from _leaves(indices, rows @ directions)


def _leaves(indices: np.ndarray, projections: np.ndarray) -> Iterator[np.ndarray]:
    """Halve the rows at the median of each column of `projections` (N, depth) in turn."""
    if projections.shape[1] == 0:
        yield indices
        return
    order = projections[indices, 0].argsort(kind="stable")
    for half in np.array_split(indices[order], 2):
        yield from _leaves(half, projections[:, 1:])


def is_copy(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two images (H, W, C) are the same, apart from compression and resizing.

    Two shots of one subject are not copies: their fine detail differs, or something has moved in some small block.
    """
    from scipy.ndimage import uniform_filter

    if any(len(np.unique(pixels[..., 0])) <= _MAX_DRAWING_LEVELS for pixels in (first, second)):
        return False  # Simple drawings can be equal by chance.
    if np.array_equal(first, second, equal_nan=True):
        return True
    greys = _greys_at_common_size(first, second)
    deviations = greys.std(axis=(1, 2), keepdims=True)
    if not deviations.all():
        return False
    greys = (greys - greys.mean(axis=(1, 2), keepdims=True)) / deviations
    high_pass = greys - uniform_filter(greys, size=(1, 3, 3))

    detail = np.maximum(_block_rms(high_pass[0]), _block_rms(high_pass[1]))
    nothing_moved = (_block_rms(greys[0] - greys[1]) <= _BLOCK_TOLERANCE + detail).all()
    # Blocks with strong edges get less weight, so that they do not drown out the noise that tells two shots apart.
    typical_detail = max(float(np.median(detail)), _FAINT_DETAIL)
    weights = typical_detail / np.maximum(detail, typical_detail)
    unshared_energy = np.square(weights * _block_rms(high_pass[0] - high_pass[1])).sum()
    detail_energy = np.square(weights * detail).sum()
    return bool(nothing_moved and unshared_energy <= _MAX_UNSHARED_DETAIL * detail_energy)


def _greys_at_common_size(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return both images in grey, (2, H, W), at a size that is a whole number of blocks."""
    # At half the smaller size, little is left of what compression and resampling add.
    half_size = np.minimum(first.shape[:2], second.shape[:2]) // 2
    height, width = (np.clip(half_size, _BLOCK_SIDE, _MAX_COMPARED_SIDE) // _BLOCK_SIDE * _BLOCK_SIDE).tolist()
    resized = [_grey(pixels).resize((width, height), Image.Resampling.BILINEAR) for pixels in (first, second)]
    return np.stack([np.asarray(image) for image in resized])


def _block_rms(values: np.ndarray) -> np.ndarray:
    """Return the root mean square of each block of an (H, W) array."""
    height, width = values.shape
    blocks = np.square(values).reshape(height // _BLOCK_SIDE, _BLOCK_SIDE, width // _BLOCK_SIDE, _BLOCK_SIDE)
    return np.asarray(np.sqrt(blocks.mean(axis=(1, 3))))
