"""NYU Depth V2's labelled frames, in MATLAB files. The official test split is divided into `val` and `test`."""

from collections.abc import Collection, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import UserError
from ...modalities.files import Picture
from .base import Found, Layout, val_and_test

FRAMES = "nyu_depth_v2_labeled.mat"
SPLITS = "splits.mat"
MAPPING = "classMapping40.mat"
_ARRAYS = {"photo": "images", "labels": "labels", "depth": "depths"}
_NAMES_13 = "bed,books,ceiling,chair,floor,furniture,objects,picture,sofa,table,tv,wall,window"
_FROM_40_TO_13 = (
    *(0, 12, 5, 6, 1, 4, 9, 10, 12, 13, 6, 8, 6, 13, 10, 6, 13, 6, 7, 7, 5),
    *(7, 3, 2, 6, 11, 7, 7, 7, 7, 7, 7, 6, 7, 7, 7, 7, 7, 7, 6, 7),
)


@cache
def _read_variable(path: Path, name: str) -> Any:
    """Read one variable of a small MATLAB file."""
    from scipy.io import loadmat

    try:
        return loadmat(path, squeeze_me=True)[name]
    except Exception as error:  # SciPy fails in several ways.
        raise UserError(f"{path} must lie beside {FRAMES}, and hold `{name}` ({error})") from None


def _read_frame(modality: str, index: int, classes: int, path: Path) -> Picture:
    """Read one modality of one frame. Labels are mapped from the raw ids to 40 or 13 classes, with 0 unlabelled."""
    import h5py

    with h5py.File(path) as file:
        pixels = np.atleast_3d(file[_ARRAYS[modality]][index].T)
    if modality == "labels":
        raw_to_40 = np.append(0, _read_variable(path.with_name(MAPPING), "mapClass")).astype(np.uint8)
        pixels = raw_to_40[pixels]
        if classes == 13:
            pixels = np.array(_FROM_40_TO_13, np.uint8)[pixels]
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
            _read_variable(self.root / MAPPING, "mapClass")  # Fail once now if it is missing, and not for each frame.
        splits = dict.fromkeys(self._frame_names("trainNdxs"), "train") | val_and_test(self._frame_names("testNdxs"))
        for name, split in splits.items():
            for modality in _ARRAYS:
                reader = partial(_read_frame, modality, int(name) - 1, self.source.classes)
                yield Found(split, modality, name, self.root / FRAMES, reader=reader)

    def _frame_names(self, variable: str) -> list[str]:
        """Return the frame numbers of one official split, as scene names. They count from 1."""
        return [f"{number:04d}" for number in _read_variable(self.root / SPLITS, variable)]
