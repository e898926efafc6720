"""Augmentation: the host samples random parameters for each scene, and the device applies them to the batch."""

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
    """A run's `augment` settings. The defaults leave only the random crop."""

    zoom: tuple[float, float] = (1.0, 1.0)
    """The scene is enlarged by a factor in this range before the crop. One number fixes it."""
    halves: bool = False
    """Crops lie at the left or the right edge, so that a crop of half the width splits a wide scene in two."""
    flip: bool = False
    """Mirror half of the scenes left to right."""
    flip_vertical: bool = False
    rotate: float = Field(0, ge=0, le=180)
    """The largest rotation, in degrees."""
    jitter: float = Field(0, ge=0, lt=1)
    """The largest relative change of a photo's brightness, contrast and saturation."""

    @field_validator("zoom", mode="before")
    @classmethod
    def _expand_fixed_zoom(cls, value: Any) -> Any:
        return value if isinstance(value, list | tuple) else (value, value)

    @field_validator("zoom")
    @classmethod
    def _check_zoom_range(cls, value: tuple[float, float]) -> tuple[float, float]:
        if not 1 <= value[0] <= value[1]:
            raise ValueError("expected [smallest, largest], both at least 1")
        return value


class RawBatch(NamedTuple):
    """A batch as it leaves the loader: stored values, and the augmentation that is still to be applied to them."""

    values: dict[str, Tensor]
    """By modality, (N, C, H, W), not yet encoded for a network."""
    warp: Tensor
    """Affine maps from the crop to the scene, (N, 2, 3). All modalities of a scene share one."""
    jitter: Tensor
    """Relative changes of brightness, contrast and saturation, (N, 3)."""
    features: dict[str, Tensor]
    """By modality, the frozen backbone's feature maps of the whole scenes. The loader leaves it empty."""
    scenes: Sequence[int] = ()
    """The scenes' indices in the split."""


def sample(
    config: AugmentConfig, size: tuple[int, int], crop: tuple[int, int], count: int, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Sample the `warp` (count, 2, 3) and the `jitter` (count, 3) of a `RawBatch`.

    A warp combines zoom, crop, flips and rotation. It is in `affine_grid`'s coordinates, which run from -1 to 1.
    """
    # Sizes and positions are in pixels of the zoomed scene, in (x, y) order.
    crop_size = np.array(crop[::-1])
    zoomed_size = np.rint(rng.uniform(*config.zoom, (count, 1)) * size[::-1])
    max_corner = zoomed_size - crop_size
    corner = rng.integers(0, max_corner + 1)
    if config.halves:
        corner[:, 0] = max_corner[:, 0] * rng.integers(0, 2, count)

    flipped = (rng.random((count, 2)) < 0.5) & (config.flip, config.flip_vertical)
    signs = np.where(flipped, -1, 1)
    angle = np.radians(rng.uniform(-config.rotate, config.rotate, count))
    cos, sin = np.cos(angle), np.sin(angle)
    rotation = np.stack([cos, -sin, sin, cos], axis=1).reshape(count, 2, 2)

    linear = rotation * (signs * crop_size)[:, None, :] / zoomed_size[:, :, None]
    centre = (2 * corner + crop_size) / zoomed_size - 1
    warp = np.concatenate([linear, centre[:, :, None]], axis=2)
    jitter = rng.uniform(-config.jitter, config.jitter, (count, 3))
    return torch.from_numpy(warp).float(), torch.from_numpy(jitter).float()


def apply(
    raw_batch: RawBatch, modalities: Mapping[str, Modality], crop: tuple[int, int], jitter: bool
) -> dict[str, Tensor]:
    """Warp, encode and jitter a raw batch on the device that holds it. Each spatial modality becomes (N, C, *crop)."""
    grid = F.affine_grid(raw_batch.warp, [len(raw_batch.warp), 1, *crop], align_corners=False)
    batch = {}
    for name, values in raw_batch.values.items():
        modality = modalities[name]
        if modality.spatial:
            values = F.grid_sample(
                values.float(), grid, mode=modality.interpolation, padding_mode="reflection", align_corners=False
            )
        encoded = modality.encode(values)
        if jitter:
            encoded = modality.jitter(encoded, raw_batch.jitter)
        batch[name] = encoded.to(torch.get_default_dtype(), memory_format=torch.channels_last)
    return batch
