"""Predict one image of any size, from its pixels (H, W, C) to the target's, without holding all its encoded output."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
import PIL.Image

from ..modalities.files import Picture, from_array, from_pillow, read_picture
from ..modalities.image import ImageConfig
from .description import SavedRoute
from .prediction import Prediction
from .predictor import Predictor
from .resizing import resized_in_strips
from .tiling import LazyValues

Input = str | os.PathLike[str] | PIL.Image.Image | np.ndarray | Picture


def open_picture(image: Input) -> Picture:
    """Read a file, or wrap an image that is already in memory."""
    if isinstance(image, Picture):
        return image
    if isinstance(image, np.ndarray):
        return from_array(image)
    if isinstance(image, PIL.Image.Image):
        return from_pillow(image)
    return read_picture(Path(image))


def to_picture(prediction: Prediction, colour: bool = False) -> Picture:
    """Return a batch of one in the ids, colours or units of the training files, or with `colour` as an RGB preview."""
    if colour:
        return prediction.target.to_view(prediction.values)
    return prediction.target.to_picture(prediction.values[0])


def predict_picture(
    predictor: Predictor,
    route: SavedRoute,
    pixels: Mapping[str, np.ndarray],
    *,
    tiles: bool,
    seed: int | None = None,
    colour: bool = False,
) -> Picture:
    """Predict one scene from each source's pixels. The result has the size of the first source.

    With `tiles`, the scene is worked on at the training scale. Otherwise it is stretched to the model's size.
    """
    description = predictor.description
    kinds, target = description.modalities, description.modalities[route.target]
    size = pixels[route.sources[0]].shape[:2]
    working_size = description.at_scale(size) if tiles else description.size
    scaled = {name: kinds[name].resize(array, working_size) for name, array in pixels.items()}

    fits_one_tile = working_size[0] <= description.size[0] and working_size[1] <= description.size[1]
    if fits_one_tile:
        inputs = {name: kinds[name].to_values(array)[None] for name, array in scaled.items()}
        encoded = predictor.predict(route, inputs, noise=seed).encoded
        strips = (Prediction(target, strip) for strip in resized_in_strips(encoded, size))
        return _join_strips(strips, size[0], colour)

    lazy_inputs = {name: LazyValues(kinds[name], array) for name, array in scaled.items()}
    with closing(predictor.predict_tiled(route, lazy_inputs, seed)) as strips:
        result = _join_strips(strips, working_size[0], colour)
    result_kind = ImageConfig() if colour else target
    return result._replace(pixels=result_kind.resize(result.pixels, size))


def _join_strips(strips: Iterator[Prediction], height: int, colour: bool) -> Picture:
    """Decode strips, from the top down, into one picture. Each is copied as it comes, so its memory can be reused."""
    pictures = (to_picture(strip, colour) for strip in strips)
    first = next(pictures)
    pixels = np.empty((height, *first.pixels.shape[1:]), first.pixels.dtype)
    top = 0
    for picture in chain([first], pictures):
        bottom = top + len(picture.pixels)
        pixels[top:bottom] = picture.pixels
        top = bottom
    return first._replace(pixels=pixels[:top])
