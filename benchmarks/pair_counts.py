"""Quality against the number of pairs on CamVid, and the paper's λs against its authors' code's.

python benchmarks/pair_counts.py CAMVID WORKSPACE
"""

import base64
import subprocess
import sys
from pathlib import Path
from typing import Any

import typer
from ruamel.yaml import YAML

from fewpair.components.data.shards import Manifest
from fewpair.components.settings import merge
from fewpair.pipelines.commands.init import run_init
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.report.sweep import sweep_section

WEIGHTS_SWEEP = {"run": ["hybrid", "hybrid_code_weights"], "pairs": [30], "seeds": [0, 1, 2]}


def sweep(workspace: Workspace, params: dict[str, Any]) -> dict[str, Any]:
    """Run one sweep, and print its test scores as a table."""
    YAML(typ="safe").dump(params, workspace.root / "params.yaml")
    subprocess.run([sys.executable, "-m", "dvc", "repro", "sweep"], cwd=workspace.root, check=True)
    section = sweep_section(workspace.sweep, Manifest.load(workspace.shards).data_hash, {})
    assert section
    for route in section["routes"]:
        print(f"\n| {route['title']} | Training pairs | Validation pairs | Mean | Each seed |\n|---|---|---|---|---|")
        for (run, pairs), point in route["points"].items():
            each = ", ".join(f"{score:.3f}" for score in point.scores)
            print(f"| {run} | {pairs} | {point.val_pairs} | {point.mean:.3f} | {each} |")
    return section


def main(camvid: Path, folder: Path) -> None:
    run_init(folder, None, None, None)
    workspace = Workspace(folder)
    params = merge(
        YAML(typ="safe").load(Path(__file__).with_suffix(".yaml")), {"data": {"path": str(camvid.resolve())}}
    )
    sweep(workspace, merge(params, {"sweep": WEIGHTS_SWEEP}))
    for route in sweep(workspace, params)["routes"]:
        (folder / f"{route['name']}.svg").write_bytes(base64.b64decode(route["plot"].partition(",")[2]))
    subprocess.run([sys.executable, "-m", "fewpair", "report"], cwd=folder, check=True)


if __name__ == "__main__":
    typer.run(main)
