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
from ..files.ownership import check_outputs
from ..runs.code import code_hash
from ..runs.identity import settings_and_code
from ..settings.params import Sweep
from ..settings.workspace import STATE, TEMPLATES, Workspace
from .prepare import has_only_shards, settings_hash

_PIPELINES = __name__.rsplit(".", 2)[0]


def _code(*names: str) -> str:
    """A hash of these modules of `pipelines`, or of all the modules in these packages."""
    modules = []
    for name in names:
        inner = iter_modules([str(Path(__file__).parents[1].joinpath(*name.split(".")))])
        modules += [f"{name}.{module.name}" for module in inner] or [name]
    return code_hash(*(f"{_PIPELINES}.{module}" for module in modules))


def of_sweep(sweep: Sweep) -> str:
    return digest(
        [
            sweep.dump(),
            [settings_and_code(config) for config in sweep.runs.values()],
            _code("sweep", "stages.sweep", "stages.sweep_results"),
        ]
    )


def _raw_files(workspace: Workspace) -> list[Any]:
    data, listed = workspace.params.data, []
    for source in data.folders if data.path != DEMO else ():
        layout = layout_of(source, workspace.home)
        files = {found.path for found in layout.find(source.only or list(data.modalities))}
        for path in sorted({*files, *layout.root.glob("*.mat")}):
            stat = path.stat() if path.exists() else path.lstat()
            listed.append((str(path.relative_to(layout.root)), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return listed


def write_fingerprints(workspace: Workspace) -> None:
    params = workspace.params
    check_outputs(workspace, params.runs)
    raw_files = None if has_only_shards(workspace) else _raw_files(workspace)
    template = (TEMPLATES / "report.html").read_text(encoding="utf-8")
    fingerprints = {
        "prepare": digest([settings_hash(params.data), raw_files, _code("stages.prepare")]),
        "judge": _code("stages.judge"),
        **{f"train-{name}": digest(settings_and_code(config)) for name, config in params.runs.items()},
        "evaluate": _code("stages.evaluate"),
        "sweep": digest(params.sweep and of_sweep(params.sweep)),
        "report": digest([list(params.runs), template, _code("stages.report")]),
    }
    with replacing(workspace.root / STATE / "fingerprints", internal=True) as folder:
        for name, fingerprint in fingerprints.items():
            (folder / name).write_text(fingerprint + "\n")
