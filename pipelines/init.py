"""The `init` command: make a workspace. It never overwrites a file."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import jinja2

from ..components.errors import UserError
from .console import say
from .workspace import STATE, TEMPLATES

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
    params = _params_for(folder, data.resolve(), ignore, pairs) if data else _template("demo.yaml")
    folder.mkdir(parents=True, exist_ok=True)
    new_repository = not (folder / ".git").exists() and _git(folder, "init", "--quiet")
    files = {
        "params.yaml": params,
        "dvc.yaml": _template("pipeline.yaml"),
        ".gitignore": _IGNORED,
        ".dvcignore": f"/{STATE}/storage\n/{STATE}/mlflow\n/{STATE}/demo\n",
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
    link.unlink(missing_ok=True)
    link.symlink_to(Path(sys.executable).parent, target_is_directory=True)
    if new_repository and _git(folder, "add", *files):
        _git(folder, "commit", "--quiet", "--message", "Start a fewpair workspace")
    say(f"The workspace is in {folder}. Check its params.yaml, then run `dvc repro` there.")


def _template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


def _git(folder: Path, *arguments: str) -> bool:
    return (
        bool(shutil.which("git"))
        and not subprocess.run(["git", *arguments], cwd=folder, capture_output=True).returncode
    )


def _params_for(folder: Path, data: Path, ignore: str | None, pairs: str | None) -> str:
    from ..components.data.config import DataConfig, Source
    from ..components.data.layouts import layout_of
    from ..components.data.layouts.folders import unmatched_hint
    from ..components.data.selection import read_names
    from ..components.data.survey import survey
    from ..components.settings import parse

    def written(path: Path) -> str:
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)

    layout = layout_of(Source(path=str(data)), folder)
    modalities, native, scenes = survey(layout)
    say(f"{data} is read as {layout.title}")
    labels = [guess for guess in modalities.values() if guess["kind"] == "labels"]
    if ignore and not labels:
        raise UserError("--ignore applies to label maps, and the data seems to have none")
    for guess in labels if ignore else ():
        guess["ignore"] = int(ignore) if ignore and ignore.lstrip("-").isdecimal() else ignore
    parse(DataConfig, {"path": str(data), "modalities": modalities}, "data")
    both = list(modalities)[:2]
    training = [scene for scene in scenes if scene.split == "train"]
    paired = sum(all(name in scene.files for name in both) for scene in training)
    for name, guess in modalities.items():
        say(f"{name}: {sum(name in scene.files for scene in scenes)} files, taken for {guess['kind']}")
    say(unmatched_hint(scenes) or f"{paired} training scenes have both {both[0]} and {both[1]}")
    if native:
        say(
            "The images are large, so they are kept at their own resolution, as tiles. To shrink them, set `data.size`."
        )
    else:
        say("The models will work at 128×128, which suits a CPU. For more detail, raise `data.size`.")
    chosen: Any = pairs or "all"
    if pairs and pairs != "all" and not pairs.isdecimal():
        read_names(Path(pairs))
        chosen = written(Path(pairs).resolve())
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["yaml"] = _yaml
    return environment.from_string(_template("params.yaml.jinja")).render(
        path=written(data),
        modalities=modalities,
        native=native,
        both=both,
        paired=paired,
        complete=paired and chosen != "0" and paired == sum(len(scene.files) == len(modalities) for scene in training),
        pairs=int(chosen) if chosen.isdecimal() else chosen,
    )


def _yaml(value: Any) -> str:
    """A value in YAML's one-line style. Text is quoted unless it is a plain word."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    plain = isinstance(value, str) and value.isidentifier() and value.lower() not in ("true", "false", "null")
    return value if plain else json.dumps(value, ensure_ascii=False)
