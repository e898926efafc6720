"""Images: photos, maps and scans, of any bit depth and any number of channels."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import PIL.Image
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from ..errors import UserError
from .base import Modality, ModalityConfig, Scores, channels_first, to_dtype
from .constants import constant
from .files import PHOTO_SUFFIXES, Picture, lossless_suffixes

_LUMA = (0.299, 0.587, 0.114)


class _Measure(NamedTuple):
    dtype: str
    low: np.ndarray
    high: np.ndarray


def _scale_of(dtype: np.dtype) -> str:
    """Types that share this hold levels on one scale."""
    return "8 bits" if dtype == np.uint8 else "fractions" if dtype.kind == "f" else "counts"


def _nothing(dtype: np.dtype) -> np.ndarray:
    return np.array(np.nan if dtype.kind == "f" else 0, dtype)


class ImageConfig(ModalityConfig):
    kind: Literal["image"] = "image"
    channels: PositiveInt | None = None
    """Grey and colour files are converted to this many. Unset, it is the most that any file has, less transparency."""

    def pixels(self, picture: Picture) -> np.ndarray:
        keep_alpha = picture.alpha and self.channels == picture.pixels.shape[2]
        pixels = picture.pixels if keep_alpha else picture.colours()
        if (missing := picture.missing()) is not None and missing.any():  # Such a value must not stretch the range.
            known = pixels[~missing[..., 0]]
            pixels = np.where(missing, np.nanmin(known, 0) if len(known) else _nothing(pixels.dtype), pixels)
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
            return np.asarray(PIL.Image.fromarray(pixels).resize(size[::-1], PIL.Image.Resampling.BICUBIC))
        # Bilinear does not overshoot, so measurements stay within their range.
        planes = [PIL.Image.fromarray(plane) for plane in pixels.astype(np.float32).transpose(2, 0, 1)]
        resized = np.stack([np.asarray(plane.resize(size[::-1], PIL.Image.Resampling.BILINEAR)) for plane in planes], 2)
        return (resized if pixels.dtype.kind == "f" else np.rint(resized)).astype(pixels.dtype)

    def measure(self, pixels: np.ndarray, picture: Picture) -> _Measure:
        channels = pixels.shape[2]
        if pixels.dtype == np.uint8:
            return _Measure("uint8", np.zeros(channels), np.full(channels, 255.0))
        if (missing := picture.missing()) is not None and missing.all():
            return _Measure(pixels.dtype.name, np.full(channels, np.inf), np.full(channels, -np.inf))
        flat = pixels.reshape(-1, channels).astype(np.float64)
        known = np.isfinite(flat)
        low, high = flat.min(0, where=known, initial=np.inf), flat.max(0, where=known, initial=-np.inf)
        return _Measure(pixels.dtype.name, low, high)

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
        return Image(channels=channels, dtype=next(iter(dtypes)), low=tuple(low), high=tuple(high))


class Image(ImageConfig, Modality):
    """Each channel's range, `low` to `high`, is encoded as -1 to 1."""

    channels: PositiveInt = 3
    dtype: str = "uint8"
    low: tuple[float, ...] = (0, 0, 0)
    high: tuple[float, ...] = (255, 255, 255)

    interpolation: ClassVar[str] = "bilinear"
    metrics: ClassVar[tuple[str, ...]] = ("l1", "psnr")
    headline: ClassVar[str] = "lpips"
    pictorial: ClassVar[bool] = True

    @property
    def width(self) -> int:
        return self.channels

    @property
    def ordinary(self) -> bool:
        return self.dtype == "uint8" and self.channels in (1, 3)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return PHOTO_SUFFIXES if self.ordinary else lossless_suffixes(self.dtype, self.channels)

    def to_values(self, pixels: np.ndarray) -> Tensor:
        if _scale_of(pixels.dtype) != _scale_of(np.dtype(self.dtype)):
            raise UserError(f"holds {pixels.dtype} values, and the model was trained on {self.dtype}")
        pixels = self._conform(pixels)
        if pixels.dtype != np.uint8:
            pixels = np.where(np.isfinite(pixels), pixels, self.low).astype(np.float32)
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
        return (values - low) * (2 / span) - 1

    def decode(self, encoded: Tensor) -> Tensor:
        low, span = self._range(encoded.device)
        values = (encoded.clamp(-1, 1) + 1) * (span / 2) + low
        return values if np.dtype(self.dtype).kind == "f" else values.round()

    def jitter(self, encoded: Tensor, amounts: Tensor) -> Tensor:
        if (self.dtype, self.channels) != ("uint8", 3):
            return encoded  # In anything but an ordinary photo, the levels are measurements.
        brightness, contrast, saturation = (1 + amounts)[..., None, None, None].unbind(1)
        photo = (encoded + 1) * brightness
        grey = photo.mean(1, keepdim=True)
        mean = grey.mean((2, 3), keepdim=True)
        return ((photo - grey) * saturation + (grey - mean) * contrast + mean - 1).clamp(-1, 1)

    def tally(self, prediction: Tensor, truth: Tensor) -> Tensor:
        error = (self.encode(prediction) - self.encode(truth)).flatten(1).double() / 2
        psnr = -10 * error.square().mean(1).clamp_min(1e-10).log10()
        return torch.stack([error.abs().mean(1), psnr, torch.ones_like(psnr)], 1)

    def scores(self, tally: Tensor) -> Scores:
        l1, psnr, scenes = tally.tolist()
        return {"l1": l1 / scenes, "psnr": psnr / scenes}
