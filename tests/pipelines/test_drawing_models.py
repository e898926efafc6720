"""Models that draw from noise, through the whole pipeline."""

import csv
import json

import pytest

from tests.pipelines.support import make_workspace, run, tracked_runs
from tests.support import SHRUNK

pytestmark = pytest.mark.slow


def test_they_train_on_two_workers_and_are_swept_scored_tracked_and_reported(streets, tmp_path):
    runs = {name: {**SHRUNK[name], "model": name, "select": None} for name in ("vae", "cogan")}
    runs["stackgan"] = {**SHRUNK["stackgan"], "model": "stackgan"}
    sweep = {"run": "stackgan", "lambdas": {"kl": [1, 2]}, "early_stopping": False}
    root = make_workspace(tmp_path / "ws", streets, runs, compute={"workers": 2, "device": "cpu"}, sweep=sweep)
    run(root, "dvc", "repro")

    scores = {name: json.loads((root / "results" / name / "metrics.json").read_text()) for name in runs}
    assert all({"fid", "kid"} <= own["noise_to_photo"].keys() for own in scores.values())
    assert "l1" in scores["vae"]["photo_to_photo"]
    assert "agreement" in scores["cogan"]["noise_to_labels"]
    with (root / "results/sweep/trials.csv").open(newline="") as file:
        assert [row["state"] for row in csv.DictReader(file)] == ["finished"] * 2
    tracked = {run.info.run_name: run.data.metrics for run in tracked_runs(root)[1]}
    assert all({"val/noise_to_photo/swd", "test/noise_to_photo/kid"} <= tracked[name].keys() for name in runs)
    page = (root / "results/report.html").read_text()
    assert all(text in page for text in (*runs, "noise → photo"))
    run(root, "fewpair", "sample", "results/cogan/model", "drawn", "--count", 2)
    assert len(list((root / "drawn").glob("*/*.png"))) == 4
