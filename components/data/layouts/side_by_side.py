"""pix2pix's layout: each file in `<split>/` holds a pair, with the first modality on the left."""

from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...modalities.files import Picture, is_picture, read_picture
from ..scenes import pictures_in, subfolders
from .base import Found, Layout
from .folders import scene_name, splits_in


def _read_half(side: int, path: Path) -> Picture:
    """Read the left (`side` 0) or the right (1) half of a file."""
    picture = read_picture(path)
    width, odd = divmod(picture.pixels.shape[1], 2)
    if odd:
        raise UserError("has an odd width, so it is not two pictures side by side")
    return picture._replace(pixels=picture.pixels[:, side * width : (side + 1) * width])


class SideBySide(Layout):
    title = "pix2pix's pairs, side by side in one file"

    def fits(self) -> bool:
        """Return whether there are pictures directly in the splits' folders, and nowhere else."""
        splits = [folder for _, folder in splits_in(self.root)]
        others = [folder for folder in self.top_folders() if folder not in splits]
        others += [inner for folder in splits for inner in subfolders(folder)]
        if any(any(pictures_in(folder)) for folder in others):
            return False
        return any(is_picture(path) for folder in splits for path in folder.iterdir())

    def modalities(self) -> dict[str, dict[str, Any] | None]:
        return {"A": None, "B": None}

    def find(self, modalities: Collection[str]) -> Iterable[Found]:
        names = ["A", "B"] if {*modalities} <= {"A", "B"} else list(modalities)
        if len(names) != 2:
            raise UserError(f"{self.root} is read as {self.title}, so name two modalities: the left and the right")
        for split, folder in splits_in(self.root):
            for path in pictures_in(folder):
                for side, name in enumerate(names):
                    yield Found(split, name, scene_name(path, folder), path, reader=partial(_read_half, side))
