"""Vectors: an embedding for each scene, in a `.npy` file. They serve as conditions, and no model gives them."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from ..errors import UserError
from .base import Modality, ModalityConfig, Scores, channels_first, to_dtype
from .constants import constant
from .files import Picture


class VectorConfig(ModalityConfig):
    """Its pixels are 1 × 1 × length."""

    kind: Literal["vector"] = "vector"

    spatial: ClassVar[bool] = False

    def pixels(self, picture: Picture) -> np.ndarray:
        if max(picture.pixels.shape) < picture.pixels.size or not np.isfinite(picture.pixels).all():
            raise UserError("is not one row of finite numbers")
        return picture.pixels.reshape(1, 1, -1).astype(np.float32)

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        return pixels

    def measure(self, pixels: np.ndarray, picture: Picture) -> np.ndarray:
        return pixels[0, 0]

    def fit(self, train: Mapping[Path, np.ndarray], held_out: Mapping[Path, np.ndarray]) -> "Vector":
        if len(lengths := {len(vector): path for path, vector in {**train, **held_out}.items()}) > 1:
            raise UserError("the files differ in length: " + ", ".join(f"{p} has {n}" for n, p in lengths.items()))
        vectors = np.stack(list(train.values()))
        return Vector(mean=vectors.mean(0).tolist(), spread=float(vectors.var(0).mean()) ** 0.5 or 1)


class Vector(VectorConfig, Modality):
    """Encoded, the training split's vectors have a mean of 0 and a spread of 1."""

    mean: tuple[float, ...]
    spread: PositiveFloat

    metrics: ClassVar[tuple[str, ...]] = ("l1",)
    headline: ClassVar[str] = "l1"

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
        error = (prediction - truth).abs().flatten(1).mean(1)
        return torch.stack([error, torch.ones_like(error)], 1)

    def scores(self, scene_sums: Tensor) -> Scores:
        return {"l1": float(scene_sums[0] / scene_sums[1])}
