"""Read label files, and find the classes of a data set in them.

A *code* is what a file holds for a class: an id, a palette index, or a colour as 0xRRGGBB.
A *class index* numbers the classes from 0, in the order of their codes.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator

from ...errors import UserError, listing
from ..colours import distinct_colours, pack
from ..files import Picture

MAX_CLASSES = 4096
IGNORED = -1
"""The class index of unlabelled pixels."""
_GREY_TO_RGB = 0x010101
"""Multiplies a grey level into the same level in all three channels."""


def _parse_colour(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch("#[0-9a-fA-F]{6}", value):
        return int(value[1:], 16)
    return value


Code = Annotated[int, BeforeValidator(_parse_colour)]
"""A code in the settings, where a colour is written as "#rrggbb"."""
SavedAs = Literal["ids", "palette", "colours"]


class FileCodes(NamedTuple):
    """The codes that occur in one file."""

    codes: list[int]
    coloured: bool
    """Whether the codes are colours."""
    palette: dict[int, int]
    """The colour of each code, if the codes are palette indices."""
    nodata: float | None


class FittedClasses(NamedTuple):
    """The classes of a data set."""

    ignore: tuple[int, ...]
    classes: dict[int, str]
    """Each class's name, by code, in ascending order."""
    saved_as: SavedAs
    colours: tuple[int, ...]
    """The colour that each class is shown in."""


def format_code(code: int, coloured: bool) -> str:
    """Write a code as the settings do."""
    return f"#{code:06x}" if coloured else str(code)


def read_labels(picture: Picture) -> np.ndarray:
    """Return a label file's ids (H, W, 1) or colours (H, W, 3). Grey RGB counts as ids."""
    pixels = picture.opaque()
    if picture.lossy:
        raise UserError("is a JPEG, whose compression invents classes; save label maps as PNG")
    if pixels.dtype.kind == "f":
        if not (np.isfinite(pixels).all() and (pixels == np.rint(pixels)).all()):
            raise UserError("holds fractions, and class ids are whole numbers")
        pixels = pixels.astype(np.int32)
    if pixels.shape[2] == 1 or (pixels == pixels[..., :1]).all():
        return pixels[..., :1]
    if pixels.shape[2] != 3 or pixels.dtype != np.uint8:
        raise UserError(f"has {pixels.shape[2]} channels of {pixels.dtype}; labels are ids or 8-bit RGB colours")
    return pixels


def find_codes(pixels: np.ndarray, picture: Picture) -> FileCodes:
    """List the codes in the pixels that `read_labels` gave for this picture."""
    coloured = pixels.shape[2] == 3
    codes = np.unique(pack(pixels) if coloured else pixels)
    if len(codes) > MAX_CLASSES:
        raise UserError(f"holds {len(codes)} different values, and a label map may have {MAX_CLASSES}")
    palette = {}
    if picture.palette is not None:
        palette = dict(zip(codes.tolist(), pack(picture.palette[codes]).tolist(), strict=True))
    return FileCodes(codes.tolist(), coloured, palette, picture.nodata)


def fit_classes(
    files: Mapping[Path, FileCodes], declared: Mapping[int, str] | None, declared_ignore: tuple[int, ...]
) -> FittedClasses:
    """Settle the classes from all files' codes, and from the `classes` and `ignore` that the user declared."""
    palette = _shared_palette(files)
    saved_as = _saved_as(files)
    coloured = saved_as == "colours"

    # A GeoTIFF's nodata value is unlabelled, unless the user made it a class.
    nodata = set() if coloured else _nodata_codes(files)
    ignore = (*declared_ignore, *sorted(nodata - {*declared_ignore, *(declared or ())}))

    first_file = _first_file_of_codes(files, coloured)
    found = sorted(first_file.keys() - set(ignore))
    names = declared or {code: format_code(code, coloured) for code in found}
    undeclared = [f"{first_file[code]} holds {format_code(code, coloured)}" for code in found if code not in names]
    if undeclared:
        raise UserError(f"these values are in neither `classes` nor `ignore`:{listing(undeclared)}")

    classes = {code: name for code, name in sorted(names.items()) if code not in declared_ignore}
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(f"found {len(classes)} classes, and labels need 2 to {MAX_CLASSES}")
    if len(set(classes.values())) < len(classes):
        raise UserError("two classes have the same name")
    colours = tuple(classes) if coloured else _display_colours(list(classes), palette)
    return FittedClasses(ignore, classes, saved_as, colours)


def _shared_palette(files: Mapping[Path, FileCodes]) -> dict[int, int]:
    """Merge the files' palettes, which must agree on the colour of every index that they use."""
    seen: dict[int, tuple[int, Path]] = {}
    for path, file in files.items():
        for index, colour in file.palette.items():
            first_colour, first_path = seen.setdefault(index, (colour, path))
            if colour != first_colour:
                raise UserError(
                    f"index {index} is #{first_colour:06x} in {first_path} and #{colour:06x} in {path}, so either "
                    "indices or colours could be the classes; save the files with one palette, or as RGB"
                )
    return {index: colour for index, (colour, _) in seen.items()}


def _saved_as(files: Mapping[Path, FileCodes]) -> SavedAs:
    """Return how the files hold their classes. Colours and palette indices cannot be mixed."""
    with_colours = [path for path, file in files.items() if file.coloured]
    with_palette = [path for path, file in files.items() if file.palette]
    if with_colours and with_palette:
        raise UserError(f"{with_colours[0]} holds colours and {with_palette[0]} palette indices; save them all one way")
    if with_colours:
        return "colours"
    return "palette" if with_palette else "ids"


def _nodata_codes(files: Mapping[Path, FileCodes]) -> set[int]:
    """Return the nodata values that occur in the files that declare them."""
    return {int(file.nodata) for file in files.values() if file.nodata is not None and file.nodata in file.codes}


def _first_file_of_codes(files: Mapping[Path, FileCodes], coloured: bool) -> dict[int, Path]:
    """Map every code to the first file that holds it."""
    first_file: dict[int, Path] = {}
    for path, file in files.items():
        # Among files of colours, one that has only greys was read as ids.
        factor = _GREY_TO_RGB if coloured and not file.coloured else 1
        for code in file.codes:
            first_file.setdefault(code * factor, path)
    return first_file


def _display_colours(codes: list[int], palette: Mapping[int, int]) -> tuple[int, ...]:
    """Colour each class as the files' palette does, unless two classes would then share a colour."""
    generated = distinct_colours(len(codes))
    colours = [palette.get(code, fallback) for code, fallback in zip(codes, generated, strict=True)]
    all_differ = len(set(colours)) == len(colours)
    return tuple(colours if all_differ else generated)
