"""Pictures of a translator at work: a row of inputs, a row of outputs, and a row of truths if there are any."""

from collections.abc import Sequence
from pathlib import Path

import PIL.Image
import torch
from torch import Tensor

from ..data.store import spread
from ..inference.description import SavedRoute
from ..inference.translator import Translator
from .scoring import Split

COLUMNS, _GAP, _MAX_SIDE = 8, 2, 256


def showcase(split: Split, route: SavedRoute) -> list[int]:
    """The scenes to show: the same ones for every run."""
    return spread(split.stored.having(route.source, route.target) or split.stored.having(route.source), COLUMNS)


def grid(translator: Translator, route: SavedRoute, split: Split, scenes: Sequence[int]) -> PIL.Image.Image:
    """Either all of the scenes have their truth, or none."""
    source, target = (translator.description.modalities[name] for name in (route.source, route.target))
    batches = list(split.translate(translator, route, scenes))
    rows = [[source.draw(batch.source) for batch in batches], [target.draw(batch.prediction) for batch in batches]]
    if truths := [target.draw(batch.truth) for batch in batches if batch.truth is not None]:
        rows.append(truths)
    return sheet_of([torch.cat(row) for row in rows])


def sheet_of(rows: Sequence[Tensor]) -> PIL.Image.Image:
    """Each row is a batch of 8-bit pictures."""
    columns, _, *size = rows[0].shape
    height, width = (max(1, round(side * min(1, _MAX_SIDE / max(size)))) for side in size)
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
