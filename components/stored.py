"""Read and write the JSON files of shards, checkpoints and models, and hash JSON values."""

import hashlib
import json
from pathlib import Path
from typing import Any

from .errors import UserError


def json_bytes(value: Any, indent: int | None = 2) -> bytes:
    """Serialise as UTF-8 with a final newline. NaN and infinity are refused, since they are not valid JSON."""
    return (json.dumps(value, indent=indent, ensure_ascii=False, allow_nan=False) + "\n").encode()


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    path.write_bytes(json_bytes(value, indent))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON object that has a `format` number, refusing a format later than `newest`."""
    description = read_json(path)
    version = description.get("format") if isinstance(description, dict) else None
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by fewpair: it has no format version")
    if version > newest:
        raise UserError(f"{path} has format {version}, and this release reads up to {newest}; upgrade fewpair")
    return description


def digest(value: Any) -> str:
    """Return a stable hash of any JSON value, as 16 hexadecimal digits."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def fraction(*parts: str | int) -> float:
    """Hash the parts to a number in [0, 1), for random choices that must not change when other data does."""
    digits = 13  # 52 bits, which a float holds exactly.
    return int(digest(parts)[:digits], 16) / 16**digits


def sha256(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
