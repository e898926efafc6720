"""The metrics that a run reports: as events while it trains, and as `history.csv` afterwards."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

History = list[tuple[int, dict[str, float]]]
"""Each logged step, with its metrics by name."""


class Event(NamedTuple):
    """The metrics of one step, as a worker sends them to the driver."""

    step: int
    steps: int
    """The length of the whole run."""
    metrics: dict[str, float]
    pictures: dict[str, bytes]
    """A PNG file of sample outputs for each route. Only validation steps have them."""


OnEvent = Callable[[Event], None]


def write_history(path: Path, history: History) -> None:
    """Write a CSV file with a row for each step and a column for each metric."""
    names = sorted({name for _, metrics in history for name in metrics})
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["step", *names])
        writer.writeheader()
        writer.writerows({"step": step, **metrics} for step, metrics in history)


def read_history(text: str) -> History:
    """Parse the CSV text. An empty cell is a metric that was not logged at that step."""
    history = []
    for row in csv.DictReader(io.StringIO(text)):
        step = int(row.pop("step"))
        history.append((step, {name: float(value) for name, value in row.items() if value}))
    return history
