"""Colours of classes, as 0xRRGGBB numbers."""

import math

import numpy as np


def pack(rgb: np.ndarray) -> np.ndarray:
    """RGB along the last axis, to one number each."""
    wide = rgb.astype(np.int32)
    return wide[..., 0] << 16 | wide[..., 1] << 8 | wide[..., 2]


def unpack(colours: np.ndarray) -> np.ndarray:
    return np.stack([colours >> 16, colours >> 8 & 255, colours & 255], -1).astype(np.uint8)


def distinct_colours(count: int) -> list[int]:
    """Colours that each lie as far as possible from those before, and from the black of unlabelled pixels."""
    levels = np.linspace(30, 235, max(5, math.ceil((count + 1) ** (1 / 3)))).round()
    grid = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(-1, 3)
    gaps = np.linalg.norm(grid, axis=1)
    chosen = []
    for _ in range(count):
        chosen.append(grid[gaps.argmax()])
        gaps = np.minimum(gaps, np.linalg.norm(grid - chosen[-1], axis=1))
    return pack(np.array(chosen)).tolist()
