"""Decide whether an image that is much larger than the training files is to be shrunk or tiled.

It is either one scene with more pixels, such as a 12-megapixel photo, or more ground at the same scale, such as a
mosaic or an aerial survey. The wrong choice shows the network objects at a size that it never saw.
"""

import math
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from ..errors import UserError
from ..modalities.files import Picture
from .description import SavedRoute
from .predictor import Predictor

PREVIEW = (128, 128)
"""The size at which an image's content is measured."""

_REPEATS_BELOW, _ONE_SCENE_ABOVE = -0.1, 0.1
"""Limits on the growth of contrast from a 32 × 32 grid to a 4 × 4 grid."""
_FINE_DETAIL_BELOW = 0.12
"""A limit on the growth of contrast from the preview to a 32 × 32 grid."""
_UPRIGHT_RATIO = 4
"""The least ratio between the effects of inverting and of mirroring, for a network that learnt upright views."""
_SAME_SHAPE, _MOST_DISTORTION = 1.1, 2
"""Limits on the ratio between the aspect ratios of the image and of the training files."""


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
    preview = source.encode(source.to_values(source.resize(pixels, PREVIEW))[None])
    values = source.to_values(source.resize(pixels, description.size))[None]
    way = choose_scale(preview, size, originals, _learnt_upright_views(predictor, route, values))
    if way is None:
        raise UserError(
            f"has {size[1]}×{size[0]} pixels, the training files had {originals[1]}×{originals[0]}, and its scale is "
            "unclear. Use --whole (whole=True) if it shows one such scene with more pixels, or --tiles (tiles=True) "
            "if it shows more ground at the same scale"
        )
    return way == "tiles"


def choose_scale(
    preview: Tensor, size: tuple[int, int], originals: tuple[int, int], upright: bool
) -> Literal["whole", "tiles"] | None:
    """The way that the evidence supports, or None if it supports neither.

    `preview` is the encoded image, (1, C, *PREVIEW). `size` is the image's own, and `originals` the training files'.
    `upright` says whether the model learnt from upright views.
    """
    coarse, fine = _contrast_growth(preview, 32, 4), _contrast_growth(preview, PREVIEW[0], 32)
    stretch = (size[1] / size[0]) / (originals[1] / originals[0])
    distortion = max(stretch, 1 / stretch)
    if coarse < _REPEATS_BELOW:
        return "tiles"
    if upright:
        return "whole" if coarse > _ONE_SCENE_ABOVE and distortion <= _MOST_DISTORTION else None
    # A survey of a coast has large regions too, so here they are no reason to shrink it.
    return "tiles" if fine < _FINE_DETAIL_BELOW or distortion > _SAME_SHAPE else None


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


def _contrast_growth(image: Tensor, fine: int, coarse: int) -> float:
    """The exponent with which the contrast between neighbouring cells grows, from one grid to a coarser one.

    It is positive where there are regions as large as the coarse cells, and negative where small things average out.
    """

    def contrast(cells: int) -> float:
        grid = F.adaptive_avg_pool2d(image, cells)
        return float(grid.diff(dim=2).abs().mean() + grid.diff(dim=3).abs().mean()) + 1e-9

    return math.log(contrast(coarse) / contrast(fine)) / math.log(fine / coarse)
