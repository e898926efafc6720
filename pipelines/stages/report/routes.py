"""Show a run of three or more modalities as a grid of source by target, with an image and a score in each cell."""

import io
from pathlib import Path
from typing import Any

import PIL.Image

from ....components.evaluation.grids import first_scene
from . import plots
from .summaries import Summary, headline


def _png_uri(image: PIL.Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return plots.data_uri(buffer.getvalue(), "image/png")


def _row_cells(summary: Summary, folder: Path, source: str) -> dict[str, Any]:
    """Return one source's cells, by target. The source's own cell shows the input."""
    cells: dict[str, Any] = {}
    for target in summary["record"]["settings"]["modalities"]:
        route = f"{source}_to_{target}"
        if route not in summary["sheets"]:
            continue
        sheet, scores = summary["sheets"][route]["samples"], summary["metrics"][route]
        sheet_rows = 3 if scores["pairs"] else 2  # Input, prediction, and any ground truth.
        source_image, prediction, *_ = first_scene(folder / sheet["file"], len(sheet["captions"]), sheet_rows)
        cells[source] = {"uri": _png_uri(source_image), "metric": None}
        cells[target] = {"uri": _png_uri(prediction), "metric": headline([scores]), "scores": scores}
    return cells


def route_grid(summary: Summary, folder: Path) -> list[dict[str, Any]]:
    """Return a row for each modality that the run translates from. A run of two modalities gets no grid."""
    modalities = summary["record"]["settings"]["modalities"]
    if len(modalities) <= 2:
        return []
    rows = [{"source": source, "cells": _row_cells(summary, folder, source)} for source in modalities]
    return [row for row in rows if row["cells"]]
