"""A quick look at a data folder, to guess its modalities and the size to store them at."""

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

_SAMPLES, _FEW_VALUES, _LARGE_SIDE = 12, 64, 1024
_LABEL_WORDS, _DEPTH_WORDS = ("label", "mask", "seg", "annot", "class", "inst"), ("depth", "disp")
_ORDER = ("image", "labels", "depth", "vector")


class Survey(NamedTuple):
    modalities: dict[str, dict[str, Any]]
    """The `data.modalities` section, with images first."""
    native: bool
    """Whether shrinking would lose what the images are about."""
    scenes: list[Scene]


def survey(layout: Layout) -> Survey:
    if len(known := layout.modalities()) < 2:
        raise UserError(
            f"{layout.root} needs a folder of pictures for each of two modalities, as in train/photo/ and "
            f"train/labels/; found: {', '.join(known) or 'none'}"
        )
    scenes, guesses, large = layout.scenes(known), {}, []
    for name, settings in known.items():
        if settings is None:
            pictures = _samples(name, [scene for scene in scenes if name in scene.files])
            settings = _guess(name, pictures)
            large += [_is_survey_image(picture) for picture in pictures if settings["kind"] == "image"]
        guesses[name] = dict(settings)
    ordered = dict(sorted(guesses.items(), key=lambda item: _ORDER.index(item[1]["kind"])))
    return Survey(ordered, bool(large) and all(large), scenes)


def _samples(name: str, scenes: Sequence[Scene]) -> list[Picture]:
    pictures = []
    for index in evenly_spaced(range(len(scenes)), _SAMPLES):
        with suppress(UserError):  # `prepare` lists every unreadable file.
            pictures.append(scenes[index].read(name))
    if not pictures:
        raise UserError(f"the pictures of '{name}', such as {scenes[0].place(name)}, cannot be read")
    return pictures


def _is_survey_image(picture: Picture) -> bool:
    """Large, and not an oblong JPEG: a camera's photo is a scene, which tiles would cut up."""
    height, width = picture.pixels.shape[:2]
    return min(height, width) >= _LARGE_SIDE and not (picture.lossy and height != width)


def _guess(name: str, pictures: list[Picture]) -> dict[str, Any]:
    if all(len(picture.pixels) == 1 and picture.pixels.dtype.kind == "f" for picture in pictures):
        return {"kind": "vector"}
    samples = [picture.opaque()[::3, ::3] for picture in pictures]
    if any(word in name.lower() for word in _DEPTH_WORDS) and all(
        (s == s[..., :1]).all() or s.shape[2] == 1 for s in samples
    ):
        if "disp" in name.lower():
            return {"kind": "depth", "disparity": True}
        return {"kind": "depth", "scale": 0.001 if samples[0].dtype == np.uint16 else 1.0}
    if any(picture.lossy for picture in pictures) or any(s.shape[2] not in (1, 3) for s in samples):
        return {"kind": "image"}
    values = np.unique(np.concatenate([np.unique(pack(s) if s.shape[2] == 3 else s) for s in samples]))
    named = any(word in name.lower() for word in _LABEL_WORDS)
    if len(values) > (1024 if named else _FEW_VALUES) or (values != np.rint(values)).any():
        return {"kind": "image"}
    # By convention 255 marks unlabelled pixels among small ids, but it is the foreground of a 0/255 mask.
    return {"kind": "labels", "ignore": 255 if len(values) > 2 and values[-1] == 255 and values[-2] < 128 else None}
