"""Carry a GeoTIFF's gaps, its `nodata` pixels, over to its translation."""

import numpy as np

from ..modalities import Labels, Modality
from ..modalities.files import Picture

_GREY_STEP = 0x010101
"""The packed RGB code of a grey is its level times this."""


def with_gaps(result: Picture, missing: np.ndarray, target: Modality | None) -> Picture:
    """Return `result` with `nodata` exactly where `missing` (H, W, 1) is true. `target` is None for an RGB preview."""
    nodata = _nodata_value(target)
    if nodata is None:
        return result
    pixels = result.pixels
    if not isinstance(target, Labels):
        # A predicted 0 would be read as a gap, so it takes the next value up.
        next_value = np.finfo(pixels.dtype).tiny if pixels.dtype.kind == "f" else 1
        looks_missing = (pixels == nodata).all(axis=2, keepdims=True)
        pixels = np.where(looks_missing, next_value, pixels)
    return result._replace(pixels=np.where(missing, nodata, pixels), nodata=nodata)


def _nodata_value(target: Modality | None) -> int | None:
    """Return the value that marks a gap, or None if every value is taken."""
    if target is None:
        return 0
    if isinstance(target, Labels) and target.saved_as == "colours":
        # A GeoTIFF has one value for all channels, so it takes a grey that is no class: an ignored one if possible.
        ignored_levels = [code // _GREY_STEP for code in target.ignore if code % _GREY_STEP == 0]
        free_levels = [level for level in (*ignored_levels, *range(256)) if level * _GREY_STEP not in target.classes]
        return free_levels[0] if free_levels else None
    return target.nodata
