"""The first stage. It checks the settings, and writes one small file for each later stage to depend on.

A file changes exactly when its stage's resolved settings, input files or code do. DVC cannot be told of these itself:
the code may be installed anywhere, and the settings name the data folders and the lists of pairs.
"""

from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from ..components.data.config import DEMO
from ..components.data.layouts import layout_of
from ..components.stored import digest
from .code import code_hash
from .folders import replacing
from .identity import settings_and_code
from .ownership import check_outputs
from .params import Sweep
from .prepare import has_only_shards, settings_hash
from .workspace import STATE, TEMPLATES, Workspace


def _code(*names: str) -> str:
    """A hash of these modules of `pipelines`, or of all the modules in these packages."""
    modules = []
    for name in names:
        inner = iter_modules([str(Path(__file__).parent / name)])
        modules += [f"{name}.{module.name}" for module in inner] or [name]
    return code_hash(*(f"{__package__}.{module}" for module in modules))


def of_sweep(sweep: Sweep) -> str:
    return digest([sweep.dump(), [settings_and_code(config) for config in sweep.runs.values()], _code("sweep")])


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
        "prepare": digest([settings_hash(params.data), raw_files, _code("prepare")]),
        "judge": _code("judge"),
        **{f"train-{name}": digest(settings_and_code(config)) for name, config in params.runs.items()},
        "evaluate": _code("evaluate"),
        "sweep": digest(params.sweep and of_sweep(params.sweep)),
        "report": digest([list(params.runs), template, _code("report")]),
    }
    with replacing(workspace.root / STATE / "fingerprints", internal=True) as folder:
        for name, fingerprint in fingerprints.items():
            (folder / name).write_text(fingerprint + "\n")
