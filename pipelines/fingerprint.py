"""The first stage. It checks the settings, and writes one small file for each later stage to depend on.

A file changes exactly when its stage's resolved settings, input files or code do. DVC cannot be told of these itself:
the code may be installed anywhere, and the settings name the data folders and the lists of pairs.
"""

from typing import Any

from ..components.data.config import DEMO
from ..components.data.layouts import layout_of
from ..components.models.config import RunConfig
from ..components.models.table import MODELS
from ..components.stored import digest
from .code import code_hash
from .params import Sweep
from .workspace import STATE, TEMPLATES, Workspace, replacing

_SEARCH = [f"pipelines.sweep.{module}" for module in ("search", "proposals", "halving")]
_REPORT = [f"pipelines.report.{module}" for module in ("page", "plots", "routes", "sweep", "titles")]


def of_training(config: RunConfig) -> str:
    """The settings and code of a run. With the hash of its data, this names the trained model."""
    return digest([config.model_dump(mode="json"), code_hash("pipelines.work", MODELS[config.model].__module__)])


def of_sweep(sweep: Sweep) -> str:
    """The settings and code that decide which trials run, and how they end."""
    return digest([sweep.dump(), [of_training(config) for config in sweep.runs.values()], code_hash(*_SEARCH)])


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
    template = (TEMPLATES / "report.html").read_text(encoding="utf-8")
    fingerprints = {
        "prepare": digest([params.data.model_dump(mode="json"), _raw_files(workspace), code_hash("pipelines.prepare")]),
        "judge": code_hash("pipelines.judge"),
        **{f"train-{name}": of_training(config) for name, config in params.runs.items()},
        "evaluate": code_hash("pipelines.evaluate"),
        "sweep": digest(params.sweep and [of_sweep(params.sweep), code_hash("pipelines.sweep.results")]),
        "report": digest([list(params.runs), template, code_hash(*_REPORT)]),
    }
    with replacing(workspace.root / STATE / "fingerprints", internal=True) as folder:
        for name, fingerprint in fingerprints.items():
            (folder / name).write_text(fingerprint + "\n")
