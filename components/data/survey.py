"""Read a few files of a data folder, to infer its modalities and whether to store them at their native size."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from ..modalities.colours import pack
from ..modalities.files import Picture
from .layouts.base import Layout
from .scenes import Scene
from .store import evenly_spaced

_SAMPLED_FILES = 12
_PIXEL_STRIDE = 3
_LARGE_SIDE = 1024
_LABEL_WORDS = ("label", "mask", "seg", "annot", "class", "inst")
_DEPTH_WORDS = ("depth", "disp")
_MAX_LABEL_VALUES = 64
_MAX_NAMED_LABEL_VALUES = 1024
"""A modality whose name has one of the `_LABEL_WORDS` may have this many different values, and still be labels."""
_KIND_ORDER = ("image", "labels", "depth", "vector")


class Survey(NamedTuple):
    """What a data folder seems to hold."""

    modalities: dict[str, dict[str, Any]]
    """The `data.modalities` section, with images first."""
    native: bool
    """Whether the images should be tiled at full size, because shrinking would lose their content."""
    scenes: list[Scene]


def survey(layout: Layout) -> Survey:
    """Infer the settings of each modality that the layout does not fix."""
    known = layout.modalities()
    if len(known) < 2:
        raise UserError(
            f"{layout.root} needs a folder of pictures for each of two modalities, as in train/photo/ and "
            f"train/labels/; found: {', '.join(known) or 'none'}"
        )
    scenes = layout.scenes(known)
    modalities = {}
    needs_tiles = []
    for name, settings in known.items():
        if settings is None:
            pictures = _sample_pictures(name, [scene for scene in scenes if name in scene.files])
            settings = _infer_settings(name, pictures)
            if settings["kind"] == "image":
                needs_tiles += [_needs_tiles(picture) for picture in pictures]
        modalities[name] = dict(settings)
    ordered = dict(sorted(modalities.items(), key=lambda item: _KIND_ORDER.index(item[1]["kind"])))
    native = bool(needs_tiles) and all(needs_tiles)
    return Survey(ordered, native, scenes)


def _sample_pictures(name: str, scenes: Sequence[Scene]) -> list[Picture]:
    """Read one modality of a few evenly spaced scenes."""
    pictures = []
    for index in evenly_spaced(range(len(scenes)), _SAMPLED_FILES):
        with suppress(UserError):  # `prepare` lists every unreadable file.
            pictures.append(scenes[index].read(name))
    if not pictures:
        raise UserError(f"the pictures of '{name}', such as {scenes[0].place(name)}, cannot be read")
    return pictures


def _needs_tiles(picture: Picture) -> bool:
    """Return whether an image is large and not an oblong JPEG. That is taken for a photo, which tiles would cut up."""
    height, width = picture.pixels.shape[:2]
    is_photo = picture.lossy and height != width
    return min(height, width) >= _LARGE_SIDE and not is_photo


def _infer_settings(name: str, pictures: list[Picture]) -> dict[str, Any]:
    """Return a modality's kind and settings, judging by its name and some of its files."""
    if all(len(picture.pixels) == 1 and picture.pixels.dtype.kind == "f" for picture in pictures):
        return {"kind": "vector"}
    name = name.lower()
    samples = [picture.opaque()[::_PIXEL_STRIDE, ::_PIXEL_STRIDE] for picture in pictures]

    if any(word in name for word in _DEPTH_WORDS) and all(_is_grey(pixels) for pixels in samples):
        if "disp" in name:
            return {"kind": "depth", "disparity": True}
        in_millimetres = samples[0].dtype == np.uint16
        return {"kind": "depth", "scale": 0.001 if in_millimetres else 1.0}

    if any(picture.lossy for picture in pictures) or any(pixels.shape[2] not in (1, 3) for pixels in samples):
        return {"kind": "image"}
    values = np.unique(np.concatenate([_distinct_values(pixels) for pixels in samples]))
    named_as_labels = any(word in name for word in _LABEL_WORDS)
    max_values = _MAX_NAMED_LABEL_VALUES if named_as_labels else _MAX_LABEL_VALUES
    if len(values) > max_values or (values != np.rint(values)).any():
        return {"kind": "image"}
    # By convention 255 marks unlabelled pixels among small ids, but it is the foreground of a 0/255 mask.
    has_ignore_id = len(values) > 2 and values[-1] == 255 and values[-2] < 128
    return {"kind": "labels", "ignore": 255 if has_ignore_id else None}


def _is_grey(pixels: np.ndarray) -> bool:
    return pixels.shape[2] == 1 or bool((pixels == pixels[..., :1]).all())


def _distinct_values(pixels: np.ndarray) -> np.ndarray:
    """Return the different values in (H, W, 1), or the different colours in (H, W, 3) as packed integers."""
    return np.unique(pack(pixels) if pixels.shape[2] == 3 else pixels)
