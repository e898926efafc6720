"""Depth maps: a distance per pixel, with holes where it is unknown."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from ..errors import UserError
from .base import Modality, ModalityConfig, Scores, channels_first, to_dtype, weighted_mean
from .constants import constant
from .files import Picture, lossless_suffixes

_REACH = 0.8
"""Known depths are encoded within ± this, which leaves -1 to mean a hole."""
_RAMP = ((255, 240, 170), (245, 150, 60), (200, 60, 100), (100, 30, 130), (25, 20, 70))
"""Colours from near to far."""


class _Measure(NamedTuple):
    dtype: str
    near: float
    far: float


class DepthConfig(ModalityConfig):
    kind: Literal["depth"] = "depth"
    scale: PositiveFloat = 1.0
    """Metres, or pixels of disparity, per stored unit."""
    offset: NonNegativeFloat = 0
    """The stored value that stands for zero."""
    disparity: bool = False
    """Whether larger values are nearer."""
    inpaint: bool = False
    """Fill the holes, which then count as known."""

    def _known(self, pixels: np.ndarray) -> np.ndarray:
        return np.isfinite(pixels) & (pixels > self.offset)

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        pixels = super().resize(pixels, size)
        if not self.inpaint or (known := self._known(pixels[..., 0])).all() or not known.any():
            return pixels
        from skimage.restoration import inpaint_biharmonic

        filled = inpaint_biharmonic(np.where(known, pixels[..., 0], 0).astype(np.float64), ~known)
        return to_dtype(torch.from_numpy(filled)[None], pixels.dtype.name)

    def pixels(self, picture: Picture) -> np.ndarray:
        pixels = picture.colours()
        if pixels.shape[2] > 1 and not (pixels == pixels[..., :1]).all():
            raise UserError("is a colour picture, and a depth map has one number per pixel")
        missing = picture.missing()
        return pixels[..., :1] if missing is None else np.where(missing, 0, pixels[..., :1])

    def measure(self, pixels: np.ndarray, picture: Picture) -> _Measure:
        known = pixels[self._known(pixels)].astype(np.float64) - self.offset
        return _Measure(pixels.dtype.name, known.min(initial=np.inf), known.max(initial=0))

    def fit(self, train: Mapping[Path, _Measure], held_out: Mapping[Path, _Measure]) -> "Depth":
        dtypes = {measure.dtype: path for path, measure in {**train, **held_out}.items()}
        if len({"float" if "float" in dtype else dtype for dtype in dtypes}) > 1:
            found = ", ".join(f"{path} is {dtype}" for dtype, path in dtypes.items())
            raise UserError(f"the files differ in type, so one `scale` may not fit them all: {found}")
        near, far = min(measure.near for measure in train.values()), max(measure.far for measure in train.values())
        if far == 0:
            raise UserError("no training file has a depth above zero")
        far = far if far > near else 2 * near
        return Depth(**self.model_dump(), dtype=max(dtypes), near=near * self.scale, far=far * self.scale)


class Depth(DepthConfig, Modality):
    """Values are metres or disparities, and 0 in a hole. The encoding is logarithmic, from `near` up to `far`."""

    dtype: str = "uint16"
    near: PositiveFloat
    far: PositiveFloat

    metrics: ClassVar[tuple[str, ...]] = ("rel", "log10", "rms", "delta1", "delta2", "delta3")
    headline: ClassVar[str] = "rel"

    @property
    def encoded_channels(self) -> int:
        return 1

    @property
    def suffixes(self) -> tuple[str, ...]:
        return lossless_suffixes(self.dtype, 1)

    def to_values(self, pixels: np.ndarray) -> Tensor:
        values = (pixels - np.float64(self.offset)) * self.scale
        return channels_first(np.where(self._known(pixels), values, 0).astype(np.float32))

    def to_picture(self, values: Tensor) -> Picture:
        return Picture(to_dtype(self.to_tensor(values), self.dtype))

    def from_tensor(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        pixels = super().from_tensor(pixels, size)
        return torch.where(pixels.isfinite() & (pixels > self.offset), (pixels - self.offset) * self.scale, 0)

    def to_tensor(self, values: Tensor) -> Tensor:
        return torch.where(values > 0, values / self.scale + self.offset, 0)

    def _position(self, values: Tensor) -> Tensor:
        """0 at `near` and 1 at `far`."""
        return (values.clamp(self.near, self.far) / self.near).log() / math.log(self.far / self.near)

    def encode(self, values: Tensor) -> Tensor:
        return torch.where(values > 0, (2 * self._position(values) - 1) * _REACH, -1)

    def decode(self, encoded: Tensor) -> Tensor:
        position = (encoded.clamp(-_REACH, _REACH) / _REACH + 1) / 2
        return self.near * (position * math.log(self.far / self.near)).exp()

    def distance(self, prediction: Tensor, target: Tensor, balanced: bool = True) -> Tensor:
        return weighted_mean((prediction - target).abs(), (target > -1).to(prediction.dtype))

    def with_holes(self, prediction: Tensor, real: Tensor) -> Tensor:
        return torch.where(real > -1, prediction, -1)

    def draw(self, values: Tensor) -> Tensor:
        ramp = constant(_RAMP[::-1] if self.disparity else _RAMP, values.device)
        position = self._position(values[:, 0]) * (len(ramp) - 1)
        below = position.long().clamp(0, len(ramp) - 2)
        colours = torch.lerp(ramp[below], ramp[below + 1], (position - below)[..., None]).permute(0, 3, 1, 2)
        return (colours * (values > 0)).round().to(torch.uint8)

    def sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        known = (truth > 0).flatten(1)
        p, d = prediction.flatten(1).double().clamp_min(1e-9), truth.flatten(1).double().clamp_min(1e-9)
        ratio = torch.maximum(p / d, d / p)
        terms = [known, (p - d).abs() / d, ratio.log10(), (p - d).square(), *(ratio < 1.25**k for k in (1, 2, 3))]
        return torch.stack([(term.double() * known).sum(1) for term in terms], 1)

    def scores(self, scene_sums: Tensor) -> Scores:
        if scene_sums[0] == 0:
            return {}
        rel, log10, squared, *deltas = (scene_sums[1:] / scene_sums[0]).tolist()
        within = {f"delta{k}": share for k, share in enumerate(deltas, 1)}
        return {"rel": rel, "log10": log10, "rms": math.sqrt(squared), **within}
