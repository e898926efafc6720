"""Images: photos, maps and scans, of any bit depth and any number of channels."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import PIL.Image
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

from ..errors import UserError
from .base import Modality, ModalityConfig, channels_first, to_dtype
from .constants import constant
from .files import PHOTO_SUFFIXES, Picture, lossless_suffixes

_LUMA = (0.299, 0.587, 0.114)
_ENCODED_HOLE = -1
_HOLE_MARGIN = 1e-6
"""Is added to known pixels, so that the darkest of them is not encoded as a hole."""


class _FileRange(NamedTuple):
    """One file's type, each channel's range (C,), and whether it has holes."""

    dtype: str
    low: np.ndarray
    high: np.ndarray
    holes: bool


class ImageErrors(NamedTuple):
    """Means over scenes, with each channel's range taken as 0 to 1."""

    l1: float
    psnr: float


def _file_dtype(picture: Picture) -> np.dtype:
    """Return the type of a file's intensities. Its kept pixels may differ: they are floats if they have NaN holes."""
    return picture.pixels.dtype if picture.palette is None else picture.palette.dtype


def _dtype_family(dtype: np.dtype) -> str:
    """Group the types whose intensities are on the same scale."""
    if dtype == np.uint8:
        return "8 bits"
    return "floats" if dtype.kind == "f" else "wide integers"


def _resize_plane(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize one channel (H, W). Holes neither grow nor affect the pixels around them.

    Bilinear interpolation does not overshoot, so measurements stay within their range.
    """

    def bilinear(values: np.ndarray) -> np.ndarray:
        image = PIL.Image.fromarray(values.astype(np.float32))
        return np.asarray(image.resize(size[::-1], PIL.Image.Resampling.BILINEAR))

    known = np.isfinite(plane)
    if known.all():
        return bilinear(plane)
    # Average the known pixels alone. An output pixel that is mostly hole becomes a hole.
    known_share = bilinear(known)
    return bilinear(np.where(known, plane, 0)) / np.where(known_share >= 0.5, known_share, np.nan)


class ImageConfig(ModalityConfig):
    """An image as the user declares it."""

    kind: Literal["image"] = "image"
    channels: PositiveInt | None = None
    """Grey and colour files are converted to this many. Unset, it is the most that any file has, less transparency."""

    def pixels(self, picture: Picture) -> np.ndarray:
        keep_alpha = picture.alpha and self.channels == picture.pixels.shape[2]
        pixels = picture.pixels if keep_alpha else picture.colours()
        missing = picture.missing()
        if missing is not None and missing.any():
            pixels = np.where(missing, np.float32(np.nan), pixels)
        return self._convert_channels(pixels)

    def _convert_channels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert between grey and RGB, if the modality has the other."""
        found = pixels.shape[2]
        if self.channels in (None, found):
            return pixels
        if (found, self.channels) == (1, 3):
            return pixels.repeat(3, axis=2)
        if (found, self.channels) == (3, 1):
            grey = torch.from_numpy(pixels @ np.array(_LUMA))
            return to_dtype(grey[None], pixels.dtype.name)
        raise UserError(f"has {found} channels, and the modality has {self.channels}")

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Resize 8-bit RGB bicubically, and anything else bilinearly."""
        if pixels.shape[:2] == size:
            return pixels
        if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
            photo = PIL.Image.fromarray(pixels)
            return np.asarray(photo.resize(size[::-1], PIL.Image.Resampling.BICUBIC, reducing_gap=3))
        resized = np.stack([_resize_plane(plane, size) for plane in pixels.transpose(2, 0, 1)], 2)
        if pixels.dtype.kind != "f":
            resized = np.rint(resized)
        return resized.astype(pixels.dtype)

    def measure(self, pixels: np.ndarray, picture: Picture) -> _FileRange:
        dtype = _file_dtype(picture)
        known = np.isfinite(pixels)
        holes = not known.all()
        if dtype == np.uint8:
            channels = pixels.shape[2]
            return _FileRange("uint8", np.zeros(channels), np.full(channels, 255.0), holes)
        pixels = pixels.astype(np.float64)
        low = pixels.min((0, 1), where=known, initial=np.inf)
        high = pixels.max((0, 1), where=known, initial=-np.inf)
        return _FileRange(dtype.name, low, high, holes)

    def fit(self, train: Mapping[Path, _FileRange], held_out: Mapping[Path, _FileRange]) -> "Image":
        files = {**train, **held_out}
        dtypes = {file.dtype: path for path, file in files.items()}
        if len(dtypes) > 1:
            found = ", ".join(f"{path} is {dtype}" for dtype, path in dtypes.items())
            raise UserError(f"the files differ in bit depth: {found}")
        channel_counts = {len(file.low): path for path, file in files.items()}
        if len(channel_counts) > 1 and set(channel_counts) != {1, 3}:
            found = ", ".join(f"{path} has {count}" for count, path in channel_counts.items())
            raise UserError(f"the files differ in channels: {found}")
        channels = max(channel_counts)
        low = np.min([np.broadcast_to(file.low, channels) for file in train.values()], axis=0)
        high = np.max([np.broadcast_to(file.high, channels) for file in train.values()], axis=0)
        if not np.isfinite(low).all():
            raise UserError("a channel has no finite value in any training file")
        high = np.where(high > low, high, low + 1)  # The encoding needs a range, even for a constant channel.
        holes = any(file.holes for file in files.values())
        return Image(channels=channels, dtype=next(iter(dtypes)), low=tuple(low), high=tuple(high), holes=holes)


class Image(ImageConfig, Modality):
    """An image with its type and range. Each channel's range, `low` to `high`, is encoded as -1 to 1."""

    channels: PositiveInt = 3
    dtype: str = "uint8"
    low: tuple[float, ...] = (0, 0, 0)
    high: tuple[float, ...] = (255, 255, 255)
    holes: bool = Field(False, exclude_if=lambda holes: not holes)
    """Whether any file has unknown pixels. They are NaN among the values, and -1 in every encoded channel."""

    interpolation: ClassVar[str] = "bilinear"
    is_image: ClassVar[bool] = True

    @property
    def encoded_channels(self) -> int:
        return self.channels

    @property
    def is_8bit_image(self) -> bool:
        return self.dtype == "uint8" and self.channels in (1, 3)

    @property
    def _is_8bit_rgb(self) -> bool:
        return self.dtype == "uint8" and self.channels == 3

    @property
    def suffixes(self) -> tuple[str, ...]:
        return PHOTO_SUFFIXES if self.is_8bit_image else lossless_suffixes(self.dtype, self.channels)

    def pixels(self, picture: Picture) -> np.ndarray:
        dtype = _file_dtype(picture)
        if _dtype_family(dtype) != _dtype_family(np.dtype(self.dtype)):
            raise UserError(f"holds {dtype} values, and the model was trained on {self.dtype}")
        return super().pixels(picture)

    def to_values(self, pixels: np.ndarray) -> Tensor:
        pixels = self._convert_channels(pixels)
        if self.holes or pixels.dtype != np.uint8:
            # A model that never saw a hole gets the darkest value in its place.
            fill = np.nan if self.holes else self.low
            pixels = np.where(np.isfinite(pixels), pixels, fill).astype(np.float32)
        return channels_first(pixels)

    def to_picture(self, values: Tensor) -> Picture:
        return Picture(to_dtype(values, self.dtype))

    def from_tensor(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        low, _ = self._low_and_span(pixels.device)
        values = pixels.float()
        values = torch.where(values.isfinite(), values, low)
        values = F.interpolate(values, size, mode="bicubic" if self._is_8bit_rgb else "bilinear", antialias=True)
        return values.round().clamp(0, 255) if self.dtype == "uint8" else values

    def to_tensor(self, values: Tensor) -> Tensor:
        return values.to(torch.uint8) if self.dtype == "uint8" else values

    def _low_and_span(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return the start and the length of each channel's range, both (C, 1, 1)."""
        low = constant(self.low, device).view(-1, 1, 1)
        high = constant(self.high, device).view(-1, 1, 1)
        return low, high - low

    def encode(self, values: Tensor) -> Tensor:
        low, span = self._low_and_span(values.device)
        encoded = (values - low) * (2 / span) - 1
        if self.holes:
            return torch.where(encoded.isnan(), _ENCODED_HOLE, encoded + _HOLE_MARGIN)
        return encoded

    def decode(self, encoded: Tensor) -> Tensor:
        low, span = self._low_and_span(encoded.device)
        values = (encoded.clamp(-1, 1) + 1) * (span / 2) + low
        return values if np.dtype(self.dtype).kind == "f" else values.round()

    def distance(self, prediction: Tensor, target: Tensor, balanced: bool = True) -> Tensor:
        """Return L1, to which the target's holes add nothing."""
        return super().distance(self.with_holes(prediction, target), target)

    def with_holes(self, prediction: Tensor, real: Tensor) -> Tensor:
        if self.holes:
            return torch.where(real == _ENCODED_HOLE, _ENCODED_HOLE, prediction)
        return prediction

    def jitter(self, encoded: Tensor, amounts: Tensor) -> Tensor:
        if self.holes or not self._is_8bit_rgb:
            return encoded  # In anything but an ordinary photo, the intensities are measurements.
        brightness, contrast, saturation = (1 + amounts)[..., None, None, None].unbind(1)
        photo = (encoded + 1) * brightness
        grey = photo.mean(1, keepdim=True)
        mean = grey.mean((2, 3), keepdim=True)
        return ((photo - grey) * saturation + (grey - mean) * contrast + mean - 1).clamp(-1, 1)

    def sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """Return (N, 3): the summed absolute error, the summed squared error, and the number of known values."""
        known = ~truth.isnan().flatten(1)
        difference = (self.encode(prediction) - self.encode(truth)).flatten(1).double()
        error = difference / 2 * known  # The encoded range is 2 long.
        return torch.stack([error.abs().sum(1), error.square().sum(1), known.sum(1)], 1)

    def tally_of(self, sums: Tensor) -> Tensor:
        """Return (N, 3): L1, PSNR and 1, so that scenes weigh the same. All are 0 for a scene with no known pixel."""
        known_values = sums[:, 2:]
        l1, mse = (sums[:, :2] / known_values.clamp_min(1)).unbind(1)
        psnr = -10 * mse.clamp_min(1e-10).log10()
        return torch.stack([l1, psnr, torch.ones_like(psnr)], 1) * (known_values > 0)

    def statistics(self, totals: Tensor) -> ImageErrors | None:
        l1, psnr, scenes = totals.tolist()
        return ImageErrors(l1 / scenes, psnr / scenes) if scenes else None
