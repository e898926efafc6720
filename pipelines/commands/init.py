"""The `init` command: make a workspace. It never overwrites a file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from ...components.errors import UserError
from ..console import say, warn
from ..files.ownership import check_outputs
from ..settings.workspace import STATE, TEMPLATES, Workspace

_IGNORED = "".join(f"/{name}/\n" for name in (STATE, "data/raw", "data/shards", "results", "dvc_plots"))
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def run_init(folder: Path, data: Path | None, ignore: str | None, pairs: str | None) -> None:
    folder = folder.resolve()
    if (folder / "params.yaml").exists() and (data or ignore or pairs):
        raise UserError(
            f"{folder / 'params.yaml'} exists, and init overwrites nothing; edit it, or choose a new folder"
        )
    if not data and (ignore or pairs):
        raise UserError("--ignore and --pairs describe your own data, so they need --data")
    workspace = Workspace(folder)
    if data:
        from .first_params import params_for  # It imports PyTorch, which the demo can do without.

        _refuse_data_in_outputs(data, workspace)
        params = params_for(folder, data.resolve(), ignore, pairs)
    else:
        params = _template("demo.yaml")
    if not (folder / "params.yaml").exists():
        check_outputs(workspace, YAML(typ="safe", pure=True).load(params)["runs"])
    folder.mkdir(parents=True, exist_ok=True)
    new_repository = not (folder / ".git").exists() and _git(folder, "init", "--quiet")
    files = {
        "params.yaml": params,
        "dvc.yaml": _template("pipeline.yaml"),
        ".gitignore": _IGNORED,
        ".dvcignore": _template("dvcignore"),
        ".dvc/config": _DVC_CONFIG + ("" if (folder / ".git").exists() else "    no_scm = true\n"),
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    }
    for name, text in files.items():
        if (folder / name).exists():
            say(f"Kept the existing {name}")
        else:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    # dvc.yaml looks here for the command when it is not on the PATH.
    link = folder / STATE / "bin"
    link.parent.mkdir(exist_ok=True)
    if not (ignored := link.with_name(".gitignore")).exists():  # A .gitignore that was kept does not name this folder.
        ignored.write_text("*\n", encoding="utf-8")
    link.unlink(missing_ok=True)
    link.symlink_to(Path(sys.executable).parent, target_is_directory=True)
    if new_repository and _git(folder, "add", *files):
        _git(folder, "commit", "--quiet", "--message", "Start a fewpair workspace")
    if "fewpair" not in (folder / "dvc.yaml").read_text(encoding="utf-8", errors="replace"):
        warn(f"The dvc.yaml here has none of fewpair's stages. Add them from {TEMPLATES / 'pipeline.yaml'}.")
    say(f"The workspace is in {folder}. Check its params.yaml, then run `dvc repro` there.")


def _refuse_data_in_outputs(data: Path, workspace: Workspace) -> None:
    """By the path as it was given too: replacing an output would remove a link inside it."""
    for output in (workspace.shards, workspace.results, workspace.state):
        if any(place.resolve().is_relative_to(output.resolve()) for place in _and_parents(data)):
            raise UserError(f"{data} lies in {output}, where fewpair writes its own files; move the data elsewhere")


def _and_parents(path: Path) -> list[Path]:
    path = Path(os.path.abspath(path))  # noqa: PTH100, as `resolve` would follow links
    return [path, *path.parents]


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def _git(folder: Path, *arguments: str) -> bool:
    return (
        bool(shutil.which("git"))
        and not subprocess.run(["git", *arguments], cwd=folder, capture_output=True).returncode
    )
