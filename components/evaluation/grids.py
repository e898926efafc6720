"""Pictures of a translator at work: a row of inputs, a row of outputs, and a row of truths if there are any."""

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

COLUMNS, _GAP, _MAX_SIDE = 8, 2, 256


def showcase(split: Split, route: SavedRoute) -> list[int]:
    """The entries to show: the same ones for every run."""
    return evenly_spaced(split.stored.having(route.source, route.target) or split.stored.having(route.source), COLUMNS)


def grid(translator: Translator, route: SavedRoute, batches: Iterable[Translated]) -> PIL.Image.Image:
    """Either all of the batches have their truth, or none. Every cell has the shape of the first."""
    source, target = (translator.description.modalities[name] for name in (route.source, route.target))
    columns, size = [], None
    for batch in batches:
        size = size or _cell_size(batch.source.shape[2:], 4 * _MAX_SIDE)
        shown = (source, batch.source), (target, batch.prediction), (target, batch.truth)
        columns.append([_draw(kind, values, size) for kind, values in shown if values is not None])
    return sheet_of([torch.cat(row) for row in zip(*columns, strict=True)])


def _draw(kind: Modality, values: Tensor, size: tuple[int, int]) -> Tensor:
    """Pictures of the nearest pixels, so that a huge scene is never drawn at its own size."""
    rows, columns = (torch.arange(new) * old // new for new, old in zip(size, values.shape[2:], strict=True))
    return kind.draw(values[:, :, rows][..., columns]).cpu()


def _cell_size(size: Sequence[int], longest: int) -> tuple[int, int]:
    height, width = (max(1, round(side * min(1, longest / max(size)))) for side in size)
    return height, width


def sheet_of(rows: Sequence[Tensor]) -> PIL.Image.Image:
    """Each row is a batch of 8-bit pictures."""
    columns, _, *size = rows[0].shape
    height, width = _cell_size(size, _MAX_SIDE)
    sheet = PIL.Image.new("RGB", (columns * (width + _GAP) - _GAP, len(rows) * (height + _GAP) - _GAP), "white")
    for top, row in enumerate(rows):
        for left, cell in enumerate(row.permute(0, 2, 3, 1).cpu().numpy()):
            sheet.paste(
                PIL.Image.fromarray(cell).resize((width, height)), (left * (width + _GAP), top * (height + _GAP))
            )
    return sheet


def first_scene(path: Path, columns: int, rows: int) -> list[PIL.Image.Image]:
    """The cells of a saved grid's first column."""
    with PIL.Image.open(path) as sheet:
        width, height = (sheet.width + _GAP) // columns, (sheet.height + _GAP) // rows
        return [sheet.crop((0, row * height, width - _GAP, (row + 1) * height - _GAP)) for row in range(rows)]
