"""The JSON descriptions of what users keep: shards, checkpoints and models."""

import hashlib
import json
from pathlib import Path
from typing import Any

from .errors import UserError


def json_bytes(value: Any, indent: int | None = 2) -> bytes:
    return (json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n").encode()


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    path.write_bytes(json_bytes(value, indent))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a description, refusing a format that this release does not know."""
    description = read_json(path)
    version = description.get("format") if isinstance(description, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by fewpair: it has no format version")
    if version > newest:
        raise UserError(f"{path} has format {version}, and this release reads up to {newest}; upgrade fewpair")
    return description


def digest(value: Any) -> str:
    """A short, stable name for any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def fraction(*parts: str | int) -> float:
    """A number in [0, 1) that depends on the parts alone, for choices that must not move when other data does."""
    return int(digest(parts)[:13], 16) / 16**13
