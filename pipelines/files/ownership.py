"""Tell the outputs of fewpair's stages from the user's files, so that a stage never replaces the latter.

An output is recognised by its content: each output folder has a JSON description, which names the files beside it.
That holds wherever the folder came from, such as `dvc pull` or a copy.
"""

import json
import os
from pathlib import Path
from typing import Any

from ...components.errors import UserError, listing

_FILE_MANAGER_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")
_HEAD_BYTES = 2**16


def check_replaceable(*outputs: Path) -> None:
    """Raise `UserError` unless each of these files and folders is absent or wholly fewpair's."""
    foreign = [str(path) for output in outputs for path in _foreign_files(output)]
    if foreign:
        raise UserError(
            "a stage's output would replace these files, which fewpair did not write. "
            f"Move them, or use another folder as the workspace:{listing(foreign, limit=10)}"
        )


def _foreign_files(output: Path) -> list[Path]:
    """List the files in an output, which may be a file or a folder, that fewpair did not write."""
    if not output.is_dir():
        return [output] if output.exists() and not _is_result_file(output) else []
    own = _described_files(output)
    found = []
    for parent, folders, files in os.walk(output):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [Path(parent, name) for name in (*files, *links) if name not in _FILE_MANAGER_FILES]
    return sorted(path for path in found if path not in own)


def _described_files(folder: Path) -> set[Path]:
    """Return the files that the JSON description in an output folder accounts for."""
    names: list[str] = []
    if manifest := _json_with(folder / "manifest.json", "format", "modalities", "splits"):
        names += ["manifest.json", "settings.json", "hold_out.json"]
        for split, content in manifest["splits"].items():
            names += [f"{split}.index.json", *content["shards"]]
    if _json_with(folder / "judge.json", "format", "data_hash", "real"):
        names += ["judge.json", "judge.safetensors"]
    if _json_with(folder / "model.json", "format", "modalities", "routes"):
        names += ["model.json", "weights.safetensors"]
    if evaluation := _json_with(folder / "summary.json", "record", "metrics", "sheets"):
        names.append("summary.json")
        names += [sheet["file"] for route in evaluation["sheets"].values() for sheet in route.values()]
    own = {folder / name for name in names}
    if sweep := _json_with(folder / "summary.json", "data_hash", "runs", "trials"):
        own |= {folder / name for name in ("summary.json", "trials.csv", "best.yaml")}
        for trial in sweep["trials"]:
            if trial["model_folder"]:
                own |= _described_files(folder / trial["model_folder"])
    return own


def _is_result_file(path: Path) -> bool:
    """Return whether a record, metrics file, history or report has the content that fewpair gives it."""
    if path.name == "run.json":
        return bool(_json_with(path, "fingerprint", "data_hash", "settings"))
    if path.name == "metrics.json":
        routes = _json_with(path)
        return routes is not None and all(isinstance(scores, dict) and "scenes" in scores for scores in routes.values())
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if path.name == "history.csv":
        return head.startswith(b"step,") and b",loss/total" in head
    return b"<title>fewpair report</title>" in head


def _json_with(path: Path, *keys: str) -> dict[str, Any] | None:
    """Return the JSON object in a file, or None unless there is one with all these keys."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return content if isinstance(content, dict) and content.keys() >= set(keys) else None
