"""Write the demo's scenes as a folder of files, laid out as a user's would be."""

from functools import partial
from pathlib import Path

import numpy as np

from ...hardware import cores
from ...modalities.files import Picture, write_picture
from ..workers import worker_pool
from .render import render

SCENES = {"train": 300, "val": 32, "test": 48}
MODALITIES = ("photo", "labels", "depth")
# One colour for each class, in the order of `street.Thing`.
_PALETTE = np.array(
    [
        (120, 190, 240),
        (150, 90, 60),
        (90, 90, 110),
        (230, 200, 150),
        (50, 160, 70),
        (40, 60, 220),
        (235, 40, 90),
        (250, 235, 40),
    ],
    np.uint8,
)


def write_demo(folder: Path, size: tuple[int, int]) -> None:
    """Render all scenes into `<split>/<modality>/`. Labels are palette PNGs, and depth is 16-bit millimetres."""
    for split in SCENES:
        for modality in MODALITIES:
            (folder / split / modality).mkdir(parents=True, exist_ok=True)
    scenes = [(split, number) for split, count in SCENES.items() for number in range(count)]
    with worker_pool(cores()) as pool:
        list(pool.map(partial(_write_scene, folder, size), scenes, chunksize=8))


def _write_scene(folder: Path, size: tuple[int, int], scene: tuple[str, int]) -> None:
    split, number = scene
    seed = (list(SCENES).index(split), number)
    photo, labels, depth = render(seed, size)
    millimetres = (depth * 1000).round().astype(np.uint16)
    pictures = Picture(photo), Picture(labels[..., None], _PALETTE), Picture(millimetres[..., None])
    for modality, picture in zip(MODALITIES, pictures, strict=True):
        write_picture(folder / split / modality / f"{split}-{number:03d}.png", picture)
