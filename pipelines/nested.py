"""Nested dictionaries as flat columns, for MLflow and for CSV files."""

from collections.abc import Iterator, Mapping
from typing import Any


def flatten(values: Mapping[str, Any], separator: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its joined key: `{"a": {"b": 1}}` gives `("a/b", 1)` if the separator is `/`."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, separator, f"{prefix}{key}{separator}")
        else:
            yield f"{prefix}{key}", value
