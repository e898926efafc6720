"""NYU Depth V2's labelled frames, in their MATLAB files. The official test split is halved."""

from collections.abc import Collection, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UserError
from ...modalities.files import Picture
from .base import Found, Layout, halved

FRAMES, SPLITS, MAPPING = "nyu_depth_v2_labeled.mat", "splits.mat", "classMapping40.mat"
_ARRAYS = {"photo": "images", "labels": "labels", "depth": "depths"}
_NAMES_13 = "bed,books,ceiling,chair,floor,furniture,objects,picture,sofa,table,tv,wall,window"
_FROM_40_TO_13 = (
    *(0, 12, 5, 6, 1, 4, 9, 10, 12, 13, 6, 8, 6, 13, 10, 6, 13, 6, 7, 7, 5),
    *(7, 3, 2, 6, 11, 7, 7, 7, 7, 7, 7, 6, 7, 7, 7, 7, 7, 7, 6, 7),
)


@cache
def _variable(path: Path, name: str) -> Any:
    from scipy.io import loadmat

    try:
        return loadmat(path, squeeze_me=True)[name]
    except Exception as error:  # SciPy fails in several ways.
        raise UserError(f"{path} must lie beside {FRAMES}, and hold `{name}` ({error})") from None


def _frame(modality: str, index: int, classes: int, path: Path) -> Picture:
    import h5py

    with h5py.File(path) as file:
        pixels = np.atleast_3d(file[_ARRAYS[modality]][index].T)
    if modality == "labels":
        pixels = np.append(0, _variable(path.with_name(MAPPING), "mapClass")).astype(np.uint8)[pixels]
        pixels = np.array(_FROM_40_TO_13, np.uint8)[pixels] if classes == 13 else pixels
    return Picture(np.ascontiguousarray(pixels))


class Nyu(Layout):
    title = "NYU Depth V2"

    def fits(self) -> bool:
        return (self.root / FRAMES).is_file()

    def modalities(self) -> dict[str, dict[str, Any] | None]:
        labels = {"kind": "labels", "ignore": 0, "classes": dict(enumerate(_NAMES_13.split(","), 1))}
        return {"photo": {"kind": "image"}, "labels": labels, "depth": {"kind": "depth"}}

    def find(self, modalities: Collection[str]) -> Iterable[Found]:
        if "labels" in modalities:
            _variable(self.root / MAPPING, "mapClass")
        train, test = ([f"{n:04d}" for n in _variable(self.root / SPLITS, f"{part}Ndxs")] for part in ("train", "test"))
        for name, split in (dict.fromkeys(train, "train") | halved(test)).items():
            for modality in _ARRAYS:
                reader = partial(_frame, modality, int(name) - 1, self.source.classes)
                yield Found(split, modality, name, self.root / FRAMES, reader=reader)
