"""Results as Markdown."""

from collections.abc import Mapping
from typing import Any


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if abs(value) < 10 else f"{value:.0f}"
    return "–" if value is None else str(value)


def table(corner: str, columns: Mapping[str, str], rows: Mapping[str, Any]) -> None:
    """Print Markdown. A column names its figure by a path, such as `photo_to_labels/miou`."""

    def figure(result: Any, path: str) -> Any:
        for key in path.split("/"):
            result = (result or {}).get(key)
        return result

    print(f"\n| {corner} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, result in rows.items():
        print(f"| {name} | {' | '.join(cell(figure(result, path)) for path in columns.values())} |", flush=True)
