"""Vectors: an embedding for each scene, in a `.npy` file. Models take them as conditions, and never predict them."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from ..errors import UserError
from .base import Modality, ModalityConfig, channels_first, to_dtype
from .constants import constant
from .files import Picture


class VectorErrors(NamedTuple):
    """The mean absolute error, over scenes."""

    l1: float


class VectorConfig(ModalityConfig):
    """A vector as the user declares it. Its pixels are (1, 1, length)."""

    kind: Literal["vector"] = "vector"

    spatial: ClassVar[bool] = False

    def pixels(self, picture: Picture) -> np.ndarray:
        one_row = max(picture.pixels.shape) == picture.pixels.size
        if not one_row or not np.isfinite(picture.pixels).all():
            raise UserError("is not one row of finite numbers")
        return picture.pixels.reshape(1, 1, -1).astype(np.float32)

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return pixels

    def measure(self, pixels: np.ndarray, picture: Picture) -> np.ndarray:
        return pixels[0, 0]

    def fit(self, train: Mapping[Path, np.ndarray], held_out: Mapping[Path, np.ndarray]) -> "Vector":
        lengths = {len(vector): path for path, vector in {**train, **held_out}.items()}
        if len(lengths) > 1:
            found = ", ".join(f"{path} has {length}" for length, path in lengths.items())
            raise UserError(f"the files differ in length: {found}")
        vectors = np.stack(list(train.values()))
        deviation = float(vectors.var(0).mean()) ** 0.5
        return Vector(mean=vectors.mean(0).tolist(), spread=deviation or 1)


class Vector(VectorConfig, Modality):
    """A vector with the training split's statistics, by which the encoding standardises it."""

    mean: tuple[float, ...]
    spread: PositiveFloat
    """One standard deviation for all the elements."""

    @property
    def encoded_channels(self) -> int:
        return len(self.mean)

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (".npy",)

    def to_values(self, pixels: np.ndarray) -> Tensor:
        if pixels.size != self.encoded_channels:
            raise UserError(f"has {pixels.size} numbers, and the model was trained on {self.encoded_channels}")
        return channels_first(pixels)

    def to_picture(self, values: Tensor) -> Picture:
        return Picture(to_dtype(values, "float32"))

    def encode(self, values: Tensor) -> Tensor:
        return (values - constant(self.mean, values.device).view(-1, 1, 1)) / self.spread

    def decode(self, encoded: Tensor) -> Tensor:
        return encoded * self.spread + constant(self.mean, encoded.device).view(-1, 1, 1)

    def sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """Return (N, 2): the mean absolute error, and 1 to count the scene."""
        error = (prediction - truth).abs().flatten(1).mean(1)
        return torch.stack([error, torch.ones_like(error)], 1)

    def statistics(self, totals: Tensor) -> VectorErrors:
        error, scenes = totals
        return VectorErrors(float(error / scenes))
