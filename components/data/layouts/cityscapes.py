"""Cityscapes as it is downloaded. Its `test` has no labels, so its `val` is divided into `val` and `test`."""

from collections.abc import Collection, Iterable
from typing import Any

from .base import Found, Layout, with_standard_splits

# Each modality's folder, and the ending of its file names.
_FILES = {
    "photo": ("leftImg8bit", "_leftImg8bit.png"),
    "labels": ("gtFine", "_gtFine_labelIds.png"),
    "depth": ("disparity", "_disparity.png"),
}
# The 19 label ids that the benchmark scores, out of 34.
_ID_COUNT = 34
_CLASS_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
_CLASS_NAMES = (
    "road,sidewalk,building,wall,fence,pole,traffic light,traffic sign,vegetation,terrain,sky,person,rider,car,truck,"
    "bus,train,motorcycle,bicycle"
)
_SETTINGS: dict[str, dict[str, Any]] = {
    "photo": {"kind": "image"},
    "labels": {
        "kind": "labels",
        "classes": dict(zip(_CLASS_IDS, _CLASS_NAMES.split(","), strict=True)),
        "ignore": [code for code in range(_ID_COUNT) if code not in _CLASS_IDS],
    },
    "depth": {"kind": "depth", "disparity": True, "offset": 1, "scale": 1 / 256},
}


class Cityscapes(Layout):
    title = "Cityscapes"

    def fits(self) -> bool:
        return (self.root / "leftImg8bit").is_dir()

    def modalities(self) -> dict[str, dict[str, Any] | None]:
        return {name: _SETTINGS[name] for name, (folder, _) in _FILES.items() if (self.root / folder).is_dir()}

    def find(self, modalities: Collection[str]) -> Iterable[Found]:
        found = []
        for modality, (folder, ending) in _FILES.items():
            splits = ("train", "val", "train_extra") if modality == "photo" else ("train", "val")
            for split in splits:
                # The files are in a folder for each city. Hidden ones are skipped.
                for path in sorted((self.root / folder / split).glob(f"*/[!.]*{ending}")):
                    found.append(Found(split, modality, path.name.removesuffix(ending), path))
        return with_standard_splits(found, held_out="val")
