"""Cityscapes as it is downloaded. Its `test` has no labels, so its `val` is halved."""

from collections.abc import Collection, Iterable
from typing import Any

from .base import Found, Layout, halved

_FILES = {
    "photo": ("leftImg8bit", "_leftImg8bit.png"),
    "labels": ("gtFine", "_gtFine_labelIds.png"),
    "depth": ("disparity", "_disparity.png"),
}
_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
_NAMES = (
    "road,sidewalk,building,wall,fence,pole,traffic light,traffic sign,vegetation,terrain,sky,person,rider,car,truck,"
    "bus,train,motorcycle,bicycle"
)
_SETTINGS: dict[str, dict[str, Any]] = {
    "photo": {"kind": "image"},
    "labels": {
        "kind": "labels",
        "classes": dict(zip(_IDS, _NAMES.split(","), strict=True)),
        "ignore": [code for code in range(34) if code not in _IDS],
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
        found = [
            Found(split, modality, path.name.removesuffix(ending), path)
            for modality, (folder, ending) in _FILES.items()
            for split in ("train", "val", *(["train_extra"] if modality == "photo" else []))
            for path in sorted((self.root / folder / split).glob(f"*/[!.]*{ending}"))
        ]
        halves = halved({file.name for file in found if file.split == "val"})
        return [file._replace(split=halves[file.name] if file.split == "val" else "train") for file in found]
