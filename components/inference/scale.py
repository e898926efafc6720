"""Decide whether an image that is much larger than the training files is to be shrunk or tiled.

It is either one scene with more pixels, such as a 12-megapixel photo, or more ground at the same scale, such as a
mosaic or an aerial survey. The wrong choice shows the network objects at a size that it never saw, so an image that
could be either is refused.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.store import evenly_spaced
from ..errors import UserError
from ..modalities import Modality
from ..modalities.files import Picture
from .description import SavedRoute
from .predictor import Predictor

_SCAN_LINES = 128
"""Seams and softness are measured along this many rows, and as many columns."""
_SEAM_RATIO = 1.5
"""At a seam, neighbouring pixels differ this many times more, in mean square, than anywhere near it."""
_JPEG_BLOCK = 16
"""The side of a JPEG block of subsampled colour."""
_SOFT_ABOVE = 6
"""A limit on `_softness`."""
_PREVIEW = (128, 128)
"""The size at which an image's layout is measured."""
_NO_LAYOUT_BELOW, _REPEATS_BELOW, _ONE_SCENE_ABOVE = -0.9, -0.1, 0.1
"""Limits on `_contrast_growth`."""
_UPRIGHT_RATIO = 4
"""The least ratio between the effects of inverting and of mirroring, for a network that learnt upright views."""
_SAME_SQUARE, _SAME_SHAPE, _MOST_DISTORTION = 1.02, 1.1, 2
"""Limits on `_distortion`."""
_EPSILON = 1e-9


def needs_tiles(predictor: Predictor, route: SavedRoute, picture: Picture) -> bool:
    """Whether an image goes in tiles by default, and not whole. If the evidence is unclear, it raises an error."""
    description = predictor.description
    size, originals = picture.pixels.shape[:2], description.originals
    if originals is None or not description.is_much_larger(size):
        return description.native
    if picture.georeferencing:
        return True

    source = description.modalities[route.source]
    pixels = source.pixels(picture)
    columns, rows = _scan_lines(source, pixels.swapaxes(0, 1)), _scan_lines(source, pixels)
    same_shape = _has_same_shape(size, originals)
    is_soft = min(_softness(columns, originals[0]), _softness(rows, originals[1])) > _SOFT_ABOVE
    if same_shape and is_soft:
        return False
    seams = _count_seams(columns, originals[0]) + _count_seams(rows, originals[1])
    if seams >= 2:
        return True

    growth = _contrast_growth(source.encode(source.to_values(source.resize(pixels, _PREVIEW))[None]))
    if growth < _NO_LAYOUT_BELOW and not is_soft:
        return True  # Shrinking would average all of its content away.

    values = source.to_values(source.resize(pixels, description.size))[None]
    upright = _learnt_upright_views(predictor, route, values)
    # A survey of a coast has large regions too, so they count only for a model of upright views.
    is_one_scene = growth > _ONE_SCENE_ABOVE and not seams
    if upright and is_one_scene and _distortion(size, originals) <= _MOST_DISTORTION:
        return False
    # With the training files' shape, a finer view of a facade or of the ground cannot be told from a wider one.
    if not same_shape and not is_soft and (growth < _REPEATS_BELOW or not upright):
        return True
    raise UserError(
        f"has {size[1]}×{size[0]} pixels, the training files had {originals[1]}×{originals[0]}, and its scale is "
        "unclear. Use --whole (whole=True) if it shows one such scene with more pixels, or --tiles (tiles=True) "
        "if it shows more ground at the same scale"
    )


def _has_same_shape(size: Sequence[int], originals: Sequence[int]) -> bool:
    """Whether an image has the training files' aspect ratio, as it is or on its side.

    `originals` is a median, so some difference is allowed. Less is if it is square, since such files are mostly crops.
    """
    limit = _SAME_SQUARE if originals[0] == originals[1] else _SAME_SHAPE
    return _distortion(sorted(size), sorted(originals)) <= limit


def _distortion(size: Sequence[int], other: Sequence[int]) -> float:
    """Return the factor, 1 or more, between the aspect ratios of two sizes."""
    stretch = (size[1] / size[0]) / (other[1] / other[0])
    return max(stretch, 1 / stretch)


def _scan_lines(kind: Modality, pixels: np.ndarray) -> Tensor:
    """Return evenly spaced rows of `pixels` (H, W, C) at full resolution, encoded, as (C, rows, W)."""
    rows = pixels[evenly_spaced(range(len(pixels)), _SCAN_LINES)]
    return kind.encode(kind.to_values(rows)[None])[0]


def _count_seams(lines: Tensor, file_side: int) -> int:
    """Count the jumps in `lines` (C, lines, length) at multiples of `file_side`, as a mosaic of such files has them.

    The count is 0 unless most multiples have one.
    Each jump is compared with the largest near it, so that JPEG blocks and repeated pixels do not count.
    """
    jumps = lines.diff(dim=2).square().mean(dim=(0, 1))  # Element i lies between pixels i and i + 1.
    reach = min(max(_JPEG_BLOCK, file_side // 4), max(1, file_side - 1))
    seams: list[bool] = []
    for place in range(file_side - 1, len(jumps) - reach, file_side):
        nearby = torch.cat([jumps[max(0, place - reach) : place], jumps[place + 1 : place + 1 + reach]])
        seams.append(bool(jumps[place] > _SEAM_RATIO * nearby.max()))
    return sum(seams) if sum(seams) > len(seams) / 2 else 0


def _softness(lines: Tensor, file_side: int) -> float:
    """Return how much the mean squared second difference along `lines` (C, lines, length) grows when its step doubles.

    That is 1 for noise, 2 for sharp edges, and up to 16 for an image that has been enlarged by interpolation.
    The step grows with the image, since in a great enlargement adjacent pixels differ mostly by rounding.
    """
    step = max(1, lines.shape[2] // (4 * file_side))

    def curvature(stride: int) -> float:
        return float(lines[..., ::stride].diff(n=2, dim=2).square().mean()) + _EPSILON

    return curvature(2 * step) / curvature(step)


def _contrast_growth(preview: Tensor, fine: int = 32, coarse: int = 4) -> float:
    """Return the exponent with which the contrast between neighbouring cells grows, from one grid to a coarser one.

    It is positive where there are regions as large as the coarse cells, and negative where small things average out.
    For white noise it is -1.
    `preview` is the encoded image (1, C, H, W).
    """

    def contrast(cells: int) -> float:
        grid = F.adaptive_avg_pool2d(preview, cells)
        return float(grid.diff(dim=2).abs().mean() + grid.diff(dim=3).abs().mean()) + _EPSILON

    return math.log(contrast(coarse) / contrast(fine)) / math.log(fine / coarse)


def _learnt_upright_views(predictor: Predictor, route: SavedRoute, values: Tensor) -> bool:
    """Whether the route, or the opposite route, depends on which way up its input is.

    Both are tried because a network that takes labels may ignore position: they already say what lies where.
    """
    if _depends_on_orientation(predictor, route, values):
        return True
    for opposite in predictor.description.routes:
        if opposite.sources == [route.target] and opposite.target == route.source:
            prediction = predictor.predict(route, {route.source: values})
            return _depends_on_orientation(predictor, opposite, prediction.values)
    return False


def _depends_on_orientation(predictor: Predictor, route: SavedRoute, values: Tensor) -> bool:
    """Whether turning `values` (1, C, H, W) upside down changes the prediction far more than mirroring them does.

    That holds for a network that learnt from whole views with a top and a bottom, and not for views from above.
    """

    def predict_flipped(axes: list[int]) -> Tensor:
        output = predictor.predict(route, {route.source: values.flip(axes)}).encoded
        return F.adaptive_avg_pool2d(output.flip(axes), 16)

    plain, mirrored, inverted = predict_flipped([]), predict_flipped([3]), predict_flipped([2])
    return bool((inverted - plain).abs().mean() > _UPRIGHT_RATIO * (mirrored - plain).abs().mean())
