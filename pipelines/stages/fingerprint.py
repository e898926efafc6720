"""The first stage. It checks the settings, and writes one small file for each later stage to depend on.

A file changes exactly when its stage's resolved settings, input files or code do. DVC cannot be told of these itself:
the code may be installed anywhere, and the settings name the data folders and the lists of pairs.
"""

from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from ...components.data.config import DEMO
from ...components.data.layouts import layout_of
from ...components.stored import digest
from ..files.folders import replacing
from ..runs.code import code_hash
from ..runs.identity import settings_and_code
from ..settings.params import Sweep
from ..settings.workspace import STATE, TEMPLATES, Workspace
from .prepare import has_only_shards, settings_hash

_PIPELINES = __name__.rsplit(".", 2)[0]


def _code_hash(*names: str) -> str:
    """Hash these modules of `pipelines`. The name of a package stands for all modules in it."""
    modules = []
    for name in names:
        folder = Path(__file__).parents[1].joinpath(*name.split("."))
        submodules = [f"{name}.{module.name}" for module in iter_modules([str(folder)])]
        modules += submodules or [name]
    return code_hash(*(f"{_PIPELINES}.{module}" for module in modules))


def _sweep_hash(sweep: Sweep) -> str:
    return digest(
        [
            sweep.dump(),
            [settings_and_code(config) for config in sweep.runs.values()],
            _code_hash("sweep", "stages.sweep", "stages.sweep_results"),
        ]
    )


def _raw_files(workspace: Workspace) -> list[Any]:
    """List the name, size and times of each file that `prepare` would read."""
    data = workspace.params.data
    if data.path == DEMO:
        return []
    listed = []
    for source in data.folders:
        layout = layout_of(source, workspace.home)
        files = {found.path for found in layout.find(source.only or list(data.modalities))}
        for path in sorted({*files, *layout.root.glob("*.mat")}):
            stat = path.stat() if path.exists() else path.lstat()  # A broken link is for `prepare` to report.
            listed.append((str(path.relative_to(layout.root)), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return listed


def write_fingerprints(workspace: Workspace) -> None:
    """Check the settings and the stages' outputs, and write each stage's fingerprint file."""
    params = workspace.params
    workspace.check_outputs(params.runs)
    raw_files = None if has_only_shards(workspace) else _raw_files(workspace)
    template = (TEMPLATES / "report.html").read_text(encoding="utf-8")
    fingerprints = {
        "prepare": digest([settings_hash(params.data), raw_files, _code_hash("stages.prepare")]),
        "judge": _code_hash("stages.judge"),
        **{f"train-{name}": digest(settings_and_code(config)) for name, config in params.runs.items()},
        "evaluate": _code_hash("stages.evaluate"),
        "sweep": digest(params.sweep and _sweep_hash(params.sweep)),
        "report": digest([list(params.runs), template, _code_hash("stages.report")]),
    }
    with replacing(workspace.root / STATE / "fingerprints", internal=True) as folder:
        for name, fingerprint in fingerprints.items():
            (folder / name).write_text(fingerprint + "\n")
