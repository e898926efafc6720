"""A quick look at a data folder, to guess what its modalities are."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..modalities.colours import pack
from ..modalities.files import Picture, read_picture
from .layout import match_key, modality_folders, pictures_in
from .store import spread

_SAMPLES, _FEW_VALUES = 12, 64
_LABEL_WORDS, _DEPTH_WORDS = ("label", "mask", "seg", "annot", "class"), ("depth", "disp")


def guess_modalities(root: Path) -> dict[str, dict[str, Any]]:
    """The `data.modalities` section for a folder, with images first."""
    names: dict[str, str] = {}
    files: dict[str, list[Path]] = defaultdict(list)
    for folder in modality_folders(root):
        files[names.setdefault(match_key(folder.modality), folder.modality)] += pictures_in(folder.path)
    guesses = {name: _guess(name, paths) for name, paths in files.items() if paths}
    if len(guesses) < 2:
        raise UserError(
            f"{root} needs a folder of pictures for each of two modalities, as in train/photo/ and train/labels/; "
            f"found: {', '.join(guesses) or 'none'}"
        )
    order = ("image", "labels", "depth", "vector")
    return dict(sorted(guesses.items(), key=lambda item: order.index(item[1]["kind"])))


def _guess(name: str, paths: list[Path]) -> dict[str, Any]:
    pictures: list[Picture] = []
    for index in spread(range(len(paths)), _SAMPLES):
        with suppress(UserError):  # `prepare` lists every unreadable file.
            pictures.append(read_picture(paths[index]))
    if not pictures:
        raise UserError(f"the pictures of '{name}', such as {paths[0]}, cannot be read")
    if all(path.suffix == ".npy" for path in paths) and all(len(picture.pixels) == 1 for picture in pictures):
        return {"kind": "vector"}
    samples = [picture.opaque()[::3, ::3] for picture in pictures]
    if any(word in name.lower() for word in _DEPTH_WORDS) and all(
        (s == s[..., :1]).all() or s.shape[2] == 1 for s in samples
    ):
        return {"kind": "depth", "scale": 0.001 if samples[0].dtype == np.uint16 else 1.0}
    if any(picture.lossy for picture in pictures) or any(s.shape[2] not in (1, 3) for s in samples):
        return {"kind": "image"}
    values = np.unique(np.concatenate([np.unique(pack(s) if s.shape[2] == 3 else s) for s in samples]))
    named = any(word in name.lower() for word in _LABEL_WORDS)
    if len(values) > (1024 if named else _FEW_VALUES) or (values != np.rint(values)).any():
        return {"kind": "image"}
    # By convention 255 marks unlabelled pixels among small ids, but it is the foreground of a 0/255 mask.
    return {"kind": "labels", "ignore": 255 if len(values) > 2 and values[-1] == 255 and values[-2] < 128 else None}
