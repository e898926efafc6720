"""A run of three or more modalities as a grid: input modality by output modality, with a picture and a score."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....components.evaluation.grids import first_scene
from . import plots
from .titles import headline


def route_grid(summary: Mapping[str, Any], folder: Path) -> list[dict[str, Any]]:
    """A row for each modality that the run translates from. It is empty for a run of two modalities."""
    names, rows = summary["record"]["settings"]["modalities"], []
    for source in names if len(names) > 2 else ():
        cells: dict[str, Any] = {}
        for target in (name for name in names if f"{source}_to_{name}" in summary["sheets"]):
            route = f"{source}_to_{target}"
            sheet, scores = summary["sheets"][route]["samples"], summary["metrics"][route]
            given, output, *_ = first_scene(folder / sheet["file"], len(sheet["captions"]), 2 + bool(scores["pairs"]))
            for name, picture, metric in ((source, given, None), (target, output, headline([scores]))):
                picture.save(buffer := io.BytesIO(), "PNG")
                uri = plots.data_uri(buffer.getvalue(), "image/png")
                cells[name] = {"uri": uri, "metric": metric, "score": scores.get(metric), "scenes": scores["scenes"]}
        if cells:
            rows.append({"source": source, "cells": cells})
    return rows
