"""What a single-worker trial costs beyond its own training and validation.

python benchmarks/trial_overhead.py WORKSPACE
"""

import subprocess
import sys
import time
from pathlib import Path

import torch
import typer
from ruamel.yaml import YAML

from fewpair.components.models.table import MODELS
from fewpair.components.training.loop import Training
from fewpair.components.training.setup import build_model
from fewpair.pipelines.commands.init import run_init
from fewpair.pipelines.ray.placement import place_trials, this_machine
from fewpair.pipelines.settings.workspace import Workspace

EXTRA_ROUNDS = 4


def sweep_seconds(folder: Path, weights: range) -> float:
    """The wall time of a sweep of the demo, whose trials log as often as those of any length do."""
    params = YAML(typ="safe").load(folder / "params.yaml")
    params["runs"]["pix2pix"]["steps"] = 100
    params["sweep"] = {"run": "pix2pix", "lambdas": {"paired": list(weights)}, "early_stopping": False}
    YAML(typ="safe").dump(params, folder / "params.yaml")
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "fewpair", "sweep"], cwd=folder, check=True)
    return time.monotonic() - start


def main(folder: Path) -> None:
    run_init(folder, None, None, None)
    subprocess.run([sys.executable, "-m", "dvc", "repro", "judge"], cwd=folder, check=True)
    compute = Workspace(folder).params.compute
    placement, at_once = place_trials(compute, [2], 1000, this_machine(compute))
    sweep_seconds(folder, range(1, 2))  # Creates MLflow's database.
    short = sweep_seconds(folder, range(1000, 1000 + at_once))
    long = sweep_seconds(folder, range(2000, 2000 + at_once * (1 + EXTRA_ROUNDS)))

    workspace, device = Workspace(folder), torch.device("cuda" if placement.gpu else "cpu")
    config = workspace.params.runs["pix2pix"]
    torch.set_num_threads(placement.cpus)
    for _ in range(2):  # The second time, kernels are warm, as they are in a reused worker.
        training = Training(build_model(MODELS[config.model], config, workspace.shards), workspace.shards, device)
        list(training.run())
    each, own = (long - short) / EXTRA_ROUNDS, training.progress.seconds
    print(f"A trial takes {each:.1f} s in a sweep and {own:.1f} s alone, so it adds {each - own:.1f} s.")


if __name__ == "__main__":
    typer.run(main)
