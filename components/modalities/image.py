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
from .base import Modality, ModalityConfig, Scores, channels_first, to_dtype
from .constants import constant
from .files import PHOTO_SUFFIXES, Picture, lossless_suffixes

_LUMA = (0.299, 0.587, 0.114)
_ABOVE_A_HOLE = 1e-6


class _Measure(NamedTuple):
    dtype: str
    low: np.ndarray
    high: np.ndarray
    holes: bool


def _levels(picture: Picture) -> np.dtype:
    """The type of a file's levels. Its pixels are floats all the same if they have holes, which are NaN."""
    return (picture.pixels if picture.palette is None else picture.palette).dtype


def _scale_of(dtype: np.dtype) -> str:
    """Types that share this hold levels on one scale."""
    return "8 bits" if dtype == np.uint8 else "fractions" if dtype.kind == "f" else "counts"


def _resize_plane(plane: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Bilinear does not overshoot, so measurements stay within their range. Holes neither spread nor leak in."""

    def blend(values: np.ndarray) -> np.ndarray:
        return np.asarray(
            PIL.Image.fromarray(values.astype(np.float32)).resize(size[::-1], PIL.Image.Resampling.BILINEAR)
        )

    if (known := np.isfinite(plane)).all():
        return blend(plane)
    share = blend(known)
    return blend(np.where(known, plane, 0)) / np.where(share >= 0.5, share, np.nan)


class ImageConfig(ModalityConfig):
    kind: Literal["image"] = "image"
    channels: PositiveInt | None = None
    """Grey and colour files are converted to this many. Unset, it is the most that any file has, less transparency."""

    def pixels(self, picture: Picture) -> np.ndarray:
        keep_alpha = picture.alpha and self.channels == picture.pixels.shape[2]
        pixels = picture.pixels if keep_alpha else picture.colours()
        if (missing := picture.missing()) is not None and missing.any():
            pixels = np.where(missing, np.float32(np.nan), pixels)
        return self._conform(pixels)

    def _conform(self, pixels: np.ndarray) -> np.ndarray:
        found = pixels.shape[2]
        if self.channels in (None, found):
            return pixels
        if (found, self.channels) == (1, 3):
            return pixels.repeat(3, axis=2)
        if (found, self.channels) == (3, 1):
            return to_dtype(torch.from_numpy(pixels @ np.array(_LUMA))[None], pixels.dtype.name)
        raise UserError(f"has {found} channels, and the modality has {self.channels}")

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        if pixels.shape[:2] == size:
            return pixels
        if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
            return np.asarray(
                PIL.Image.fromarray(pixels).resize(size[::-1], PIL.Image.Resampling.BICUBIC, reducing_gap=3)
            )
        resized = np.stack([_resize_plane(plane, size) for plane in pixels.transpose(2, 0, 1)], 2)
        return (resized if pixels.dtype.kind == "f" else np.rint(resized)).astype(pixels.dtype)

    def measure(self, pixels: np.ndarray, picture: Picture) -> _Measure:
        channels, dtype, known = pixels.shape[2], _levels(picture), np.isfinite(pixels)
        if dtype == np.uint8:
            return _Measure("uint8", np.zeros(channels), np.full(channels, 255.0), not known.all())
        pixels = pixels.astype(np.float64)
        low, high = pixels.min((0, 1), where=known, initial=np.inf), pixels.max((0, 1), where=known, initial=-np.inf)
        return _Measure(dtype.name, low, high, not known.all())

    def fit(self, train: Mapping[Path, _Measure], held_out: Mapping[Path, _Measure]) -> "Image":
        files = {**train, **held_out}
        dtypes = {measure.dtype: path for path, measure in files.items()}
        counts = {len(measure.low): path for path, measure in files.items()}
        if len(dtypes) > 1:
            raise UserError("the files differ in bit depth: " + ", ".join(f"{p} is {d}" for d, p in dtypes.items()))
        if len(counts) > 1 and set(counts) != {1, 3}:
            raise UserError("the files differ in channels: " + ", ".join(f"{p} has {n}" for n, p in counts.items()))
        channels = max(counts)
        low = np.min([np.broadcast_to(measure.low, channels) for measure in train.values()], axis=0)
        high = np.max([np.broadcast_to(measure.high, channels) for measure in train.values()], axis=0)
        if not np.isfinite(low).all():
            raise UserError("a channel has no finite value in any training file")
        high = np.where(high > low, high, low + 1)
        holes = any(measure.holes for measure in files.values())
        return Image(channels=channels, dtype=next(iter(dtypes)), low=tuple(low), high=tuple(high), holes=holes)


class Image(ImageConfig, Modality):
    """Each channel's range, `low` to `high`, is encoded as -1 to 1."""

    channels: PositiveInt = 3
    dtype: str = "uint8"
    low: tuple[float, ...] = (0, 0, 0)
    high: tuple[float, ...] = (255, 255, 255)
    holes: bool = Field(False, exclude_if=lambda holes: not holes)
    """Whether any file has unknown pixels. They are NaN among the values, and -1 in every encoded channel."""

    interpolation: ClassVar[str] = "bilinear"
    metrics: ClassVar[tuple[str, ...]] = ("l1", "psnr")
    headline: ClassVar[str] = "lpips"
    is_image: ClassVar[bool] = True

    @property
    def encoded_channels(self) -> int:
        return self.channels

    @property
    def is_8bit_image(self) -> bool:
        return self.dtype == "uint8" and self.channels in (1, 3)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return PHOTO_SUFFIXES if self.is_8bit_image else lossless_suffixes(self.dtype, self.channels)

    def pixels(self, picture: Picture) -> np.ndarray:
        if _scale_of(_levels(picture)) != _scale_of(np.dtype(self.dtype)):
            raise UserError(f"holds {_levels(picture)} values, and the model was trained on {self.dtype}")
        return super().pixels(picture)

    def to_values(self, pixels: np.ndarray) -> Tensor:
        pixels = self._conform(pixels)
        if self.holes or pixels.dtype != np.uint8:
            pixels = np.where(np.isfinite(pixels), pixels, np.nan if self.holes else self.low).astype(np.float32)
        return channels_first(pixels)

    def to_picture(self, values: Tensor) -> Picture:
        return Picture(to_dtype(values, self.dtype))

    def from_tensor(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        values = torch.where(pixels.float().isfinite(), pixels.float(), self._range(pixels.device)[0])
        photo = (self.dtype, self.channels) == ("uint8", 3)
        values = F.interpolate(values, size, mode="bicubic" if photo else "bilinear", antialias=True)
        return values.round().clamp(0, 255) if self.dtype == "uint8" else values

    def to_tensor(self, values: Tensor) -> Tensor:
        return values.to(torch.uint8) if self.dtype == "uint8" else values

    def _range(self, device: torch.device) -> tuple[Tensor, Tensor]:
        low, high = (constant(bound, device).view(-1, 1, 1) for bound in (self.low, self.high))
        return low, high - low

    def encode(self, values: Tensor) -> Tensor:
        low, span = self._range(values.device)
        encoded = (values - low) * (2 / span) - 1
        return torch.where(encoded.isnan(), -1, encoded + _ABOVE_A_HOLE) if self.holes else encoded

    def decode(self, encoded: Tensor) -> Tensor:
        low, span = self._range(encoded.device)
        values = (encoded.clamp(-1, 1) + 1) * (span / 2) + low
        return values if np.dtype(self.dtype).kind == "f" else values.round()

    def distance(self, prediction: Tensor, target: Tensor, balanced: bool = True) -> Tensor:
        return super().distance(self.with_holes(prediction, target), target)

    def with_holes(self, prediction: Tensor, real: Tensor) -> Tensor:
        return torch.where(real == -1, -1, prediction) if self.holes else prediction

    def jitter(self, encoded: Tensor, amounts: Tensor) -> Tensor:
        if self.holes or (self.dtype, self.channels) != ("uint8", 3):
            return encoded  # In anything but an ordinary photo, the levels are measurements.
        brightness, contrast, saturation = (1 + amounts)[..., None, None, None].unbind(1)
        photo = (encoded + 1) * brightness
        grey = photo.mean(1, keepdim=True)
        mean = grey.mean((2, 3), keepdim=True)
        return ((photo - grey) * saturation + (grey - mean) * contrast + mean - 1).clamp(-1, 1)

    def sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """The absolute error, the squared error and the number of known values."""
        known = ~truth.isnan().flatten(1)
        error = (self.encode(prediction) - self.encode(truth)).flatten(1).double() / 2 * known
        return torch.stack([error.abs().sum(1), error.square().sum(1), known.sum(1)], 1)

    def tally_of(self, sums: Tensor) -> Tensor:
        """L1, PSNR and 1, so that every scene weighs the same. All are 0 for a scene with no known pixel."""
        l1, squared = (sums[:, :2] / sums[:, 2:].clamp_min(1)).unbind(1)
        psnr = -10 * squared.clamp_min(1e-10).log10()
        return torch.stack([l1, psnr, torch.ones_like(psnr)], 1) * (sums[:, 2:] > 0)

    def scores(self, scene_sums: Tensor) -> Scores:
        l1, psnr, scenes = scene_sums.tolist()
        return {"l1": l1 / scenes, "psnr": psnr / scenes} if scenes else {}
