"""Augmentation: the host draws a few numbers per scene, and the device applies them to the whole batch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, field_validator
from torch import Tensor

from ..modalities import Modality
from ..settings import Settings


class AugmentConfig(Settings):
    zoom: tuple[float, float] = (1.0, 1.0)
    """The scene is enlarged by a factor in this range before the crop. One number fixes it."""
    halves: bool = False
    """Crops lie at the left or the right edge, so that a crop of half the width splits a wide scene in two."""
    flip: bool = False
    """Mirror half of the scenes left to right."""
    flip_vertical: bool = False
    rotate: float = Field(0, ge=0, le=180)
    """The largest turn, in degrees."""
    jitter: float = Field(0, ge=0, lt=1)
    """The largest relative change of a photo's brightness, contrast and saturation."""

    @field_validator("zoom", mode="before")
    @classmethod
    def _fixed(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else (value, value)

    @field_validator("zoom")
    @classmethod
    def _ordered(cls, value: tuple[float, float]) -> tuple[float, float]:
        if not 1 <= value[0] <= value[1]:
            raise ValueError("expected [smallest, largest], both at least 1")
        return value


class RawBatch(NamedTuple):
    """Scenes as they leave the loader. All modalities of a scene share its warp."""

    values: dict[str, Tensor]
    warp: Tensor
    jitter: Tensor
    features: dict[str, Tensor]
    """What the model's lenses see in the whole scenes, by modality."""
    scenes: Sequence[int] = ()
    """Their positions in the split."""


def sample(
    config: AugmentConfig, size: tuple[int, int], crop: tuple[int, int], count: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Affine maps from the crop to the scene (count × 2 × 3), and amounts of jitter (count × 3)."""
    window = np.array(crop[::-1])
    zoomed = np.rint(rng.uniform(*config.zoom, (count, 1)) * size[::-1])
    corner = rng.integers(0, zoomed - window + 1)
    if config.halves:
        corner[:, 0] = (zoomed - window)[:, 0] * rng.integers(0, 2, count)
    signs = np.where((rng.random((count, 2)) < 0.5) & (config.flip, config.flip_vertical), -1, 1)
    angle = np.radians(rng.uniform(-config.rotate, config.rotate, count))
    turn = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], 1).reshape(count, 2, 2)
    linear = turn * (signs * window)[:, None, :] / zoomed[:, :, None]
    centre = (2 * corner + window) / zoomed - 1
    warp = np.concatenate([linear, centre[:, :, None]], 2)
    jitter = rng.uniform(-config.jitter, config.jitter, (count, 3))
    return torch.from_numpy(warp).float(), torch.from_numpy(jitter).float()


def apply(draw: RawBatch, modalities: Mapping[str, Modality], crop: tuple[int, int], jitter: bool) -> dict[str, Tensor]:
    """Warp and encode the scenes, on the device that holds them."""
    grid = F.affine_grid(draw.warp, [len(draw.warp), 1, *crop], align_corners=False)
    batch = {}
    for name, values in draw.values.items():
        modality = modalities[name]
        if modality.spatial:
            values = F.grid_sample(values.float(), grid, modality.interpolation, "reflection", align_corners=False)
        encoded = modality.encode(values)
        encoded = modality.jitter(encoded, draw.jitter) if jitter else encoded
        batch[name] = encoded.to(torch.get_default_dtype(), memory_format=torch.channels_last)
    return batch
