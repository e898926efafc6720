"""Grids of a translator's results: a row of inputs, a row of predictions, and a row of ground truth if there is any."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import PIL.Image
import torch
from torch import Tensor

from ..data.store import evenly_spaced
from ..inference.description import SavedRoute
from ..inference.translator import Translator
from ..modalities import Modality
from .split import Split, Translated

COLUMNS = 8
_GAP = 2
_MAX_CELL_SIDE = 256
_MAX_RENDERED_SIDE = 4 * _MAX_CELL_SIDE
"""Images are rendered larger than their cells, and then shrunk smoothly."""


def showcase(split: Split, route: SavedRoute) -> list[int]:
    """Choose the entries to show, from the pairs if there are any. They are the same for every run."""
    entries = split.stored.having(*route.sources, route.target) or split.stored.having(*route.sources)
    return evenly_spaced(entries, COLUMNS)


def grid(translator: Translator, route: SavedRoute, batches: Iterable[Translated]) -> PIL.Image.Image:
    """Draw a column for each image, all in the shape of the first. Either every batch has its truth, or none does."""
    source = translator.description.modalities[route.sources[0]]
    target = translator.description.modalities[route.target]
    size = None
    inputs, predictions, truths = [], [], []
    for batch in batches:
        size = size or _fit_within(batch.source.shape[2:], _MAX_RENDERED_SIDE)
        inputs.append(_render(source, batch.source, size))
        predictions.append(_render(target, batch.prediction, size))
        if batch.truth is not None:
            truths.append(_render(target, batch.truth, size))
    return sheet_of([torch.cat(row) for row in (inputs, predictions, truths) if row])


def _render(modality: Modality, values: Tensor, size: tuple[int, int]) -> Tensor:
    """Render values as 8-bit RGB of this size. They are subsampled first, so a huge scene is never rendered whole."""
    height, width = size
    rows = torch.arange(height) * values.shape[2] // height
    columns = torch.arange(width) * values.shape[3] // width
    return modality.draw(values[:, :, rows][..., columns]).cpu()


def _fit_within(size: Sequence[int], longest: int) -> tuple[int, int]:
    """Shrink a height and width, in proportion, until neither is above `longest`."""
    scale = min(1, longest / max(size))
    height, width = (max(1, round(side * scale)) for side in size)
    return height, width


def sheet_of(rows: Sequence[Tensor]) -> PIL.Image.Image:
    """Lay out a grid. Each row is a batch (N, 3, H, W) of 8-bit RGB."""
    height, width = _fit_within(rows[0].shape[2:], _MAX_CELL_SIDE)
    step_down, step_across = height + _GAP, width + _GAP
    sheet = PIL.Image.new("RGB", (len(rows[0]) * step_across - _GAP, len(rows) * step_down - _GAP), "white")
    for row, images in enumerate(rows):
        for column, pixels in enumerate(images.permute(0, 2, 3, 1).cpu().numpy()):
            cell = PIL.Image.fromarray(pixels).resize((width, height))
            sheet.paste(cell, (column * step_across, row * step_down))
    return sheet


def first_scene(path: Path, columns: int, rows: int) -> list[PIL.Image.Image]:
    """Cut out the cells of a saved grid's first column."""
    with PIL.Image.open(path) as sheet:
        step_across = (sheet.width + _GAP) // columns
        step_down = (sheet.height + _GAP) // rows
        boxes = [(0, row * step_down, step_across - _GAP, (row + 1) * step_down - _GAP) for row in range(rows)]
        return [sheet.crop(box) for box in boxes]
