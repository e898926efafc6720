"""Colours of classes, as 0xRRGGBB integers."""

import math

import numpy as np


def pack(rgb: np.ndarray) -> np.ndarray:
    """Convert RGB (..., 3) to one integer for each colour."""
    wide = rgb.astype(np.int32)
    return (wide[..., 0] << 16) | (wide[..., 1] << 8) | wide[..., 2]


def unpack(colours: np.ndarray) -> np.ndarray:
    """Convert integers to 8-bit RGB (..., 3)."""
    return np.stack([colours >> 16, (colours >> 8) & 255, colours & 255], -1).astype(np.uint8)


def distinct_colours(count: int) -> list[int]:
    """Pick colours from a grid, each as far as possible from the earlier ones and from black, which is unlabelled."""
    levels_per_channel = max(5, math.ceil((count + 1) ** (1 / 3)))
    levels = np.linspace(30, 235, levels_per_channel).round()
    grid = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(-1, 3)
    distance_to_taken = np.linalg.norm(grid, axis=1)
    chosen = []
    for _ in range(count):
        colour = grid[distance_to_taken.argmax()]
        chosen.append(colour)
        distance_to_taken = np.minimum(distance_to_taken, np.linalg.norm(grid - colour, axis=1))
    return pack(np.array(chosen)).tolist()
