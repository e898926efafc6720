"""A made-up task that is nothing like photos: two noisy, blurred 16-bit channels of cells, to one clean channel."""

from pathlib import Path

import numpy as np
import torch
from torchvision.transforms.v2.functional import gaussian_blur

SIDE = 64
SPLITS = {"train": 300, "val": 40, "test": 60}
PAIRS = 5


def scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The channels show nuclei and membranes. The target is the cytoplasm between them, as bright as its nucleus."""
    rows, columns = np.mgrid[:SIDE, :SIDE]
    nuclei, membranes, cytoplasm = np.zeros((3, SIDE, SIDE))
    for _ in range(rng.integers(4, 12)):
        (y, x), (a, b), turn = rng.uniform(0, SIDE, 2), rng.uniform(5, 11, 2), rng.uniform(0, np.pi)
        along = (rows - y) * np.cos(turn) + (columns - x) * np.sin(turn)
        across = (columns - x) * np.cos(turn) - (rows - y) * np.sin(turn)
        radius, level = np.hypot(along / a, across / b), rng.uniform(0.3, 1)
        inside = radius < 1
        nuclei[inside], membranes[inside] = level * (radius[inside] < 0.4), radius[inside] > 0.85
        cytoplasm[inside] = level * (radius[inside] >= 0.4)
    blurred = gaussian_blur(torch.from_numpy(np.stack([nuclei, membranes])), [7, 7], [1.0, 1.0]).numpy()
    counts = rng.poisson(blurred * 20 + 3) * 60 + 100
    return counts.transpose(1, 2, 0).astype(np.uint16), (cytoplasm * 3000 + 100).astype(np.uint16)


def write_microscopy(root: Path) -> Path:
    """Beyond the first few training scenes, there are inputs alone."""
    for number, (split, count) in enumerate(SPLITS.items()):
        for index in range(count):
            paired = split != "train" or index < PAIRS
            files = zip(
                ("stains", "cytoplasm")[: 1 + paired], scene(np.random.default_rng([number, index])), strict=False
            )
            for name, pixels in files:
                (root / split / name).mkdir(parents=True, exist_ok=True)
                np.save(root / split / name / f"{index:03d}.npy", pixels)
    return root
