"""Carry a GeoTIFF's gaps over to its translation."""

import numpy as np

from ..modalities import Labels, Modality
from ..modalities.files import Picture

_GREY = 0x010101


def with_gaps(result: Picture, missing: np.ndarray, target: Modality | None) -> Picture:
    """`result` with `nodata` exactly where `missing`, (H, W, 1), says. With no `target`, it is a picture to look at."""
    if (nodata := _nodata(target)) is None:
        return result
    pixels = result.pixels
    if not isinstance(target, Labels):
        # A predicted 0 would be read as a gap, so it takes the next value up.
        least = np.finfo(pixels.dtype).tiny if pixels.dtype.kind == "f" else 1
        pixels = np.where((pixels == nodata).all(2, keepdims=True), least, pixels)
    return result._replace(pixels=np.where(missing, nodata, pixels), nodata=nodata)


def _nodata(target: Modality | None) -> int | None:
    if isinstance(target, Labels) and target.saved_as == "colours":
        # A GeoTIFF has one value for all channels, so it takes a grey that is no class.
        ignored = [code // _GREY for code in target.ignore if code % _GREY == 0]
        return next((level for level in (*ignored, *range(256)) if level * _GREY not in target.classes), None)
    return target.nodata if target else 0
