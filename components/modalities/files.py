"""Read image files into arrays (H, W, C), and write them back, with no loss of bit depth or channels."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ..errors import UserError

TIFF = (".tif", ".tiff")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", ".gif", ".ppm", ".pgm", ".npy", *TIFF)
PHOTO_SUFFIXES = (".png", *TIFF, ".jpg", ".jpeg", ".webp", ".bmp")
"""The file types that an 8-bit image may be written as."""
MAX_PIXELS = 2**28
MAX_CHANNELS = 4096
MAX_VALUES = 4 * MAX_PIXELS
"""The limit on height × width × channels."""
Image.MAX_IMAGE_PIXELS = None  # MAX_PIXELS replaces Pillow's limit, which real aerial tiles exceed.

_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
"""GeoTIFF's pixel scale, tie points, transformation, key directory, and the keys' numbers and text."""
_NODATA_TAG = 42113
_WEBP_HEADER_BYTES = 12
_CONVERSIONS = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB", "LAB": "RGB", "HSV": "RGB", "PA": "RGBA"}
"""The Pillow modes that are converted on reading."""


class Picture(NamedTuple):
    """A decoded file."""

    pixels: np.ndarray
    """(H, W, C), in the file's own type."""
    palette: np.ndarray | None = None
    """The RGB colour of each index, if the pixels are indices."""
    alpha: bool = False
    """Whether the last channel is transparency."""
    lossy: bool = False
    """Whether the file's compression changes pixels."""
    nodata: float | None = None
    """The value that a GeoTIFF has in all channels where it has no data."""
    georeferencing: tuple[Any, ...] = ()
    """A GeoTIFF's tags, as tifffile writes them."""

    def missing(self) -> np.ndarray | None:
        """Return a mask (H, W, 1) of the pixels with no data, or None if the file has no `nodata` value."""
        if self.nodata is None:
            return None
        matches = np.isnan(self.pixels) if np.isnan(self.nodata) else self.pixels == self.nodata
        return np.asarray(matches.all(2, keepdims=True))

    def array(self) -> np.ndarray:
        """Return the pixels as (H, W, C), or as (H, W) if there is one channel."""
        return self.pixels[..., 0] if self.pixels.shape[2] == 1 else self.pixels

    def opaque(self) -> np.ndarray:
        """Return the pixels without the alpha channel."""
        return self.pixels[..., :-1] if self.alpha else self.pixels

    def colours(self) -> np.ndarray:
        """Return the pixels without the alpha channel, and with palette indices replaced by their colours."""
        return self.opaque() if self.palette is None else self.palette[self.pixels[..., 0]]


def is_picture(path: Path) -> bool:
    """Return whether the name is that of a file that can be read, and is not hidden."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def read_picture(path: Path) -> Picture:
    """Decode a file, upright. Any failure is a `UserError` whose message is meant to follow the file's name."""
    try:
        if path.suffix.lower() == ".npy":
            mapped = np.lib.format.open_memmap(path, "r")  # Only the header is read until the shape is checked.
            return Picture(np.array(from_array(np.atleast_2d(mapped)).pixels))
        if path.suffix.lower() in TIFF:
            return _read_tiff(path)
        return _read_with_pillow(path)
    except UserError:
        raise
    except Exception as error:  # Each decoder fails in its own way.
        raise UserError(f"cannot be read as a picture ({error})") from None


def _read_with_pillow(path: Path) -> Picture:
    with Image.open(path) as image:
        check_shape((image.height, image.width))
        if image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile[0].args):
            import imagecodecs  # Pillow would keep only the top 8 of the 16 bits.

            pixels = imagecodecs.png_decode(path.read_bytes())
            pixels = _upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))
            return from_array(pixels)._replace(alpha=pixels.shape[-1] in (2, 4))
        picture = from_pillow(image, in_place=True)
        if image.format == "WEBP":
            return picture._replace(lossy=_is_lossy_webp(path))
        return picture


def from_pillow(image: Image.Image, in_place: bool = False) -> Picture:
    """Convert a Pillow image, upright. `in_place` saves a copy, but may rotate the image that was given."""
    check_shape((image.height, image.width))
    lossy = image.format in ("JPEG", "MPO")
    if in_place:
        ImageOps.exif_transpose(image, in_place=True)
    else:
        image = ImageOps.exif_transpose(image)
    if image.mode in _CONVERSIONS:
        image = image.convert(_CONVERSIONS[image.mode])
    palette = None
    if image.mode == "P":
        palette = np.zeros((256, 3), np.uint8)
        colours = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
        palette[: len(colours)] = colours
    pixels = from_array(np.asarray(image)).pixels
    return Picture(pixels, palette, alpha=image.mode in ("LA", "RGBA"), lossy=lossy)


def from_array(array: np.ndarray) -> Picture:
    """Wrap numbers (H, W) or (H, W, C), in the machine's byte order. Booleans become uint8."""
    if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "buif":
        raise UserError(f"expected numbers of height × width (× channels), not {array.dtype} of shape {array.shape}")
    check_shape(array.shape)
    dtype = np.uint8 if array.dtype == bool else array.dtype.newbyteorder("=")
    return Picture(np.atleast_3d(array.astype(dtype, copy=False)))


def _read_tiff(path: Path) -> Picture:
    """Read a TIFF's first series, with any georeferencing. The pages of a stack become channels."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        series, page = file.series[0], file.pages.first
        height, width = page.imagelength, page.imagewidth
        check_shape((height, width, series.size // (height * width)))
        tags = (page.tags[code] for code in _GEO_TAGS if code in page.tags)
        geo: dict[str, Any] = {
            "georeferencing": tuple((tag.code, tag.dtype, tag.count, tag.value, True) for tag in tags),
            "nodata": float(page.tags[_NODATA_TAG].value) if _NODATA_TAG in page.tags else None,
        }
        if page.photometric in (tifffile.PHOTOMETRIC.PALETTE, tifffile.PHOTOMETRIC.SEPARATED):
            with Image.open(path) as image:
                return from_pillow(image)._replace(**geo)
        pixels = np.moveaxis(series.asarray(), [series.axes.index("Y"), series.axes.index("X")], [0, 1])
        if not geo["georeferencing"]:  # GeoTIFF's coordinates refer to the rows and columns as they are stored.
            pixels = _upright(pixels, page.tags.valueof(ExifTags.Base.Orientation.value, 1))
        # Writers tag any fourth channel as alpha, so it is taken for transparency only where it is fully opaque.
        alpha = pixels.dtype == np.uint8 and pixels.shape[2:] in ((2,), (4,)) and bool((pixels[..., -1] == 255).all())
        lossy = page.compression == tifffile.COMPRESSION.JPEG
        return from_array(pixels)._replace(alpha=alpha, lossy=lossy, **geo)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation, from 1 to 8, to pixels of any type and number of channels."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels if orientation == 1 else np.ascontiguousarray(pixels)


def _is_lossy_webp(path: Path) -> bool:
    """Return whether a WebP's pixels are in a lossy `VP8 ` chunk, not a lossless `VP8L`. Pillow does not say."""
    with path.open("rb") as file:
        file.seek(_WEBP_HEADER_BYTES)
        while header := file.read(8):
            name = header[:4]
            if name in (b"VP8 ", b"VP8L"):
                return name == b"VP8 "
            length = int.from_bytes(header[4:], "little")
            file.seek(length + length % 2, os.SEEK_CUR)  # Chunks are padded to an even length.
    return False


def is_georeferenced(tiff: Path) -> bool:
    """Return whether a file has GeoTIFF's tags, without decoding its pixels."""
    import tifffile

    with suppress(Exception), tifffile.TiffFile(tiff) as file:  # `read_picture` reports a broken file.
        return any(code in file.pages.first.tags for code in _GEO_TAGS)
    return False


def check_shape(shape: Sequence[int]) -> None:
    """Refuse a shape (H, W) or (H, W, C) that is too large to hold in memory."""
    height, width, channels = (*shape, 1)[:3]
    if height * width > MAX_PIXELS:
        raise UserError(f"has {width}×{height} pixels, and the limit is {MAX_PIXELS:,}")
    if channels > MAX_CHANNELS:
        raise UserError(f"has {channels:,} channels or pages, and the limit is {MAX_CHANNELS:,}")
    if math.prod(shape) > MAX_VALUES:
        raise UserError(f"has {width}×{height} pixels of {channels} channels, and the limit is {MAX_VALUES:,} values")


def lossless_suffixes(dtype: str, channels: int) -> tuple[str, ...]:
    """Return the file types that hold such pixels exactly. PNG comes first, where every viewer reads it right."""
    fits_png = (dtype, channels) in (("uint8", 1), ("uint8", 3), ("uint16", 1))
    return (".png", *TIFF) if fits_png else TIFF


def write_picture(path: Path, picture: Picture) -> None:
    """Write a file of the type that the suffix names. A TIFF keeps its georeferencing and `nodata`."""
    pixels = picture.array()
    if path.suffix.lower() in TIFF:
        import tifffile

        photometric = "rgb" if pixels.shape[2:] == (3,) else "minisblack"
        nodata = [] if picture.nodata is None else [(_NODATA_TAG, "s", 0, f"{picture.nodata:.17g}", True)]
        layout: Any = "contig" if pixels.ndim == 3 else None
        tags = [*picture.georeferencing, *nodata]
        tifffile.imwrite(path, pixels, photometric=photometric, planarconfig=layout, extratags=tags)
        return
    image = Image.fromarray(pixels)
    if picture.palette is not None:
        image.putpalette(picture.palette.tobytes())
    image.save(path, quality=95)
