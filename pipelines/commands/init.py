"""The `init` command: make a workspace. It never overwrites a file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from ...components.errors import UserError
from ..console import say, warn
from ..settings.workspace import STATE, TEMPLATES, Workspace

_IGNORED = "".join(f"/{name}/\n" for name in (STATE, "data/raw", "data/shards", "results", "dvc_plots"))
_DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def run_init(folder: Path, data: Path | None, ignore: str | None, pairs: str | None) -> None:
    """Make `folder` a workspace for the user's data, or for the demo if there is none."""
    folder = folder.resolve()
    has_params = (folder / "params.yaml").exists()
    if has_params and (data or ignore or pairs):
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
    if not has_params:
        workspace.check_outputs(YAML(typ="safe", pure=True).load(params)["runs"])

    folder.mkdir(parents=True, exist_ok=True)
    new_repository = not (folder / ".git").exists() and _git(folder, "init", "--quiet")
    names = _write_missing_files(folder, params)
    _link_environment(folder / STATE)
    if new_repository and _git(folder, "add", *names):
        _git(folder, "commit", "--quiet", "--message", "Start a fewpair workspace")
    if "fewpair" not in (folder / "dvc.yaml").read_text(encoding="utf-8", errors="replace"):
        warn(f"The dvc.yaml here has none of fewpair's stages. Add them from {TEMPLATES / 'pipeline.yaml'}.")
    say(f"The workspace is in {folder}. Check its params.yaml, then run `dvc repro` there.")


def _write_missing_files(folder: Path, params: str) -> list[str]:
    """Write those of a workspace's files that do not exist yet, and return the names of all."""
    dvc_config = _DVC_CONFIG
    if not (folder / ".git").exists():
        dvc_config += "    no_scm = true\n"
    files = {
        "params.yaml": params,
        "dvc.yaml": _template("pipeline.yaml"),
        ".gitignore": _IGNORED,
        ".dvcignore": _template("dvcignore"),
        ".dvc/config": dvc_config,
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    }
    for name, text in files.items():
        if (folder / name).exists():
            say(f"Kept the existing {name}")
        else:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")
    return list(files)


def _link_environment(state: Path) -> None:
    """Link to this environment's `bin` folder, where dvc.yaml looks for `fewpair` when it is not on the PATH."""
    state.mkdir(exist_ok=True)
    gitignore = state / ".gitignore"  # If the user's own .gitignore was kept, it does not name this folder.
    if not gitignore.exists():
        gitignore.write_text("*\n", encoding="utf-8")
    link = state / "bin"
    link.unlink(missing_ok=True)
    link.symlink_to(Path(sys.executable).parent, target_is_directory=True)


def _refuse_data_in_outputs(data: Path, workspace: Workspace) -> None:
    """Raise `UserError` if the data, or a link on the way to it, lies in a folder that stages replace."""
    for output in (workspace.shards, workspace.results, workspace.state):
        if any(place.resolve().is_relative_to(output.resolve()) for place in _with_parents(data)):
            raise UserError(f"{data} lies in {output}, where fewpair writes its own files; move the data elsewhere")


def _with_parents(path: Path) -> list[Path]:
    path = Path(os.path.abspath(path))  # noqa: PTH100, as `resolve` would follow links
    return [path, *path.parents]


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def _git(folder: Path, *arguments: str) -> bool:
    """Run git quietly, and return whether it is installed and succeeded."""
    if not shutil.which("git"):
        return False
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True).returncode == 0
