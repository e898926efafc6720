"""Depth maps: a distance for each pixel, with holes where it is unknown."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from ..errors import UserError
from .base import Modality, ModalityConfig, channels_first, to_dtype, weighted_mean
from .constants import constant
from .files import Picture, lossless_suffixes

_ENCODED_HOLE = -1
_ENCODED_LIMIT = 0.8
"""Known depths are encoded within ± this, which keeps them apart from holes."""
_COLOUR_MAP = ((255, 240, 170), (245, 150, 60), (200, 60, 100), (100, 30, 130), (25, 20, 70))
"""Colours from near to far."""
_DELTA = 1.25
"""The base of the usual accuracy thresholds: δ < 1.25, 1.25² and 1.25³."""


class _FileRange(NamedTuple):
    """One file's type, and its smallest and largest known value, less the offset."""

    dtype: str
    near: float
    far: float


class DepthErrors(NamedTuple):
    """Means over the known pixels, for a prediction p and a true depth d. δ is max(p / d, d / p)."""

    relative: float
    """|p − d| / d"""
    log10: float
    """|log₁₀ p − log₁₀ d|"""
    squared: float
    """(p − d)²"""
    delta1: float
    """δ < 1.25"""
    delta2: float
    """δ < 1.25²"""
    delta3: float
    """δ < 1.25³"""


class DepthConfig(ModalityConfig):
    """A depth or disparity map as the user declares it."""

    kind: Literal["depth"] = "depth"
    scale: PositiveFloat = 1.0
    """Metres, or pixels of disparity, per stored unit."""
    offset: NonNegativeFloat = 0
    """The stored value that stands for zero."""
    disparity: bool = False
    """Whether larger values are nearer."""
    inpaint: bool = False
    """Fill the holes, which then count as known."""

    def _known_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return np.isfinite(pixels) & (pixels > self.offset)

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Resize by nearest neighbour, and then inpaint the holes if that is asked for."""
        pixels = super().resize(pixels, size)
        return self._inpainted(pixels) if self.inpaint else pixels

    def _inpainted(self, pixels: np.ndarray) -> np.ndarray:
        depth = pixels[..., 0]
        known = self._known_pixels(depth)
        if known.all() or not known.any():
            return pixels
        from skimage.restoration import inpaint_biharmonic

        filled = inpaint_biharmonic(np.where(known, depth, 0).astype(np.float64), ~known)
        return to_dtype(torch.from_numpy(filled)[None], pixels.dtype.name)

    def pixels(self, picture: Picture) -> np.ndarray:
        pixels = picture.colours()
        depth = pixels[..., :1]
        if pixels.shape[2] > 1 and not (pixels == depth).all():
            raise UserError("is a colour picture, and a depth map has one number per pixel")
        missing = picture.missing()
        return depth if missing is None else np.where(missing, 0, depth)

    def measure(self, pixels: np.ndarray, picture: Picture) -> _FileRange:
        known = pixels[self._known_pixels(pixels)].astype(np.float64) - self.offset
        return _FileRange(pixels.dtype.name, known.min(initial=np.inf), known.max(initial=0))

    def fit(self, train: Mapping[Path, _FileRange], held_out: Mapping[Path, _FileRange]) -> "Depth":
        dtypes = {file.dtype: path for path, file in {**train, **held_out}.items()}
        families = {"float" if "float" in dtype else dtype for dtype in dtypes}
        if len(families) > 1:
            found = ", ".join(f"{path} is {dtype}" for dtype, path in dtypes.items())
            raise UserError(f"the files differ in type, so one `scale` may not fit them all: {found}")
        near = min(file.near for file in train.values())
        far = max(file.far for file in train.values())
        if far == 0:
            raise UserError("no training file has a depth above zero")
        if far <= near:  # The encoding needs a range, even if all depths are equal.
            far = 2 * near
        widest_dtype = max(dtypes)
        return Depth(**self.model_dump(), dtype=widest_dtype, near=near * self.scale, far=far * self.scale)


class Depth(DepthConfig, Modality):
    """A depth map with its range. Values are metres or disparities, and 0 in a hole. The encoding is logarithmic."""

    dtype: str = "uint16"
    near: PositiveFloat
    far: PositiveFloat

    @property
    def encoded_channels(self) -> int:
        return 1

    @property
    def suffixes(self) -> tuple[str, ...]:
        return lossless_suffixes(self.dtype, 1)

    def to_values(self, pixels: np.ndarray) -> Tensor:
        values = (pixels - np.float64(self.offset)) * self.scale
        return channels_first(np.where(self._known_pixels(pixels), values, 0).astype(np.float32))

    def to_picture(self, values: Tensor) -> Picture:
        return Picture(to_dtype(self.to_tensor(values), self.dtype))

    def from_tensor(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        pixels = super().from_tensor(pixels, size)
        known = pixels.isfinite() & (pixels > self.offset)
        return torch.where(known, (pixels - self.offset) * self.scale, 0)

    def to_tensor(self, values: Tensor) -> Tensor:
        return torch.where(self.known(values), values / self.scale + self.offset, 0)

    def _log_position(self, values: Tensor) -> Tensor:
        """Map values to [0, 1] on a log scale, from `near` to `far`."""
        return (values.clamp(self.near, self.far) / self.near).log() / math.log(self.far / self.near)

    def encode(self, values: Tensor) -> Tensor:
        encoded = (2 * self._log_position(values) - 1) * _ENCODED_LIMIT
        return torch.where(self.known(values), encoded, _ENCODED_HOLE)

    def decode(self, encoded: Tensor) -> Tensor:
        position = (encoded.clamp(-_ENCODED_LIMIT, _ENCODED_LIMIT) / _ENCODED_LIMIT + 1) / 2
        return self.near * (position * math.log(self.far / self.near)).exp()

    def distance(self, prediction: Tensor, target: Tensor, balanced: bool = True) -> Tensor:
        """Return L1 over the target's known pixels."""
        known = (target > _ENCODED_HOLE).to(prediction.dtype)
        return weighted_mean((prediction - target).abs(), known)

    def with_holes(self, prediction: Tensor, real: Tensor) -> Tensor:
        return torch.where(real > _ENCODED_HOLE, prediction, _ENCODED_HOLE)

    def draw(self, values: Tensor) -> Tensor:
        """Render with a colour map, light where near and dark where far. Holes are black."""
        stops = constant(_COLOUR_MAP[::-1] if self.disparity else _COLOUR_MAP, values.device)
        position = self._log_position(values[:, 0]) * (len(stops) - 1)
        below = position.long().clamp(0, len(stops) - 2)
        fraction = (position - below)[..., None]
        colours = torch.lerp(stops[below], stops[below + 1], fraction).permute(0, 3, 1, 2)
        return (colours * self.known(values)).round().to(torch.uint8)

    def known(self, values: Tensor) -> Tensor:
        return values > 0

    def sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """Return (N, 7): the number of known pixels, and then the sum of each of `DepthErrors`."""
        known = self.known(truth).flatten(1)
        p = prediction.flatten(1).double().clamp_min(1e-9)
        d = truth.flatten(1).double().clamp_min(1e-9)
        delta = torch.maximum(p / d, d / p)
        errors = [(p - d).abs() / d, delta.log10(), (p - d).square()]
        within_thresholds = [delta < _DELTA**power for power in (1, 2, 3)]
        return torch.stack([(term.double() * known).sum(1) for term in (known, *errors, *within_thresholds)], 1)

    def statistics(self, totals: Tensor) -> DepthErrors | None:
        known_pixels = totals[0]
        if known_pixels == 0:
            return None
        return DepthErrors(*(totals[1:] / known_pixels).tolist())
