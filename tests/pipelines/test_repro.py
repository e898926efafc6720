import csv
import json
import subprocess

import numpy as np
import PIL.Image
import pytest
from ruamel.yaml import YAML

from tests.pipelines.support import edit_params, run, stages_run, tracked_runs

pytestmark = pytest.mark.slow


def test_every_stage_runs_and_leaves_what_the_manual_says(pipeline):
    per_run = {f"{stage}@{name}" for stage in ("train", "evaluate") for name in ("main", "depth")}
    assert stages_run(pipeline.output) == {"prepare", "judge", "sweep", "report"} | per_run
    metrics = json.loads((pipeline.root / "results/main/metrics.json").read_text())
    assert 0 < metrics["photo_to_labels"]["miou"] < 1
    assert {"judge_miou", "kid", "fid", "lpips", "ssim"} <= metrics["labels_to_photo"].keys()
    assert "photo_to_depth.rel" in run(pipeline.root, "dvc", "metrics", "show")
    assert "results/main/history.csv" in run(pipeline.root, "dvc", "plots", "show", "--json")


def test_the_default_run_stays_on_this_machine(pipeline):
    assert pipeline.requests == []
    assert pipeline.addresses - {"::1"} == {"127.0.0.1"}


def test_a_second_repro_redoes_nothing(pipeline):
    assert stages_run(run(pipeline.root, "dvc", "repro")) == set()


def test_one_lambda_retrains_one_run_and_where_it_runs_retrains_none(moved):
    edit_params(moved, {"runs": {"depth": {"lambdas": {"paired": 7}}}, "compute": {"device": "cpu"}, "sweep": None})
    assert stages_run(run(moved, "dvc", "repro")) == {"train@depth", "evaluate@depth", "sweep", "report"}


def test_finished_work_is_found_again(moved):
    before = len(tracked_runs(moved)[1])
    (weights := moved / "results/main/model/weights.safetensors").rename(moved / "kept")
    assert "found finished" in run(moved, "fewpair", "train", "main")
    assert weights.read_bytes() == (moved / "kept").read_bytes()
    assert len(tracked_runs(moved)[1]) == before


def test_mlflow_holds_the_whole_run(pipeline):
    client, runs = tracked_runs(pipeline.root)
    (main,) = (run for run in runs if run.info.run_name == "main")
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=pipeline.root, capture_output=True, text=True)
    assert main.info.status == "FINISHED"
    assert main.data.tags.get("mlflow.source.git.commit") == (head.stdout.strip() if head.returncode == 0 else None)
    assert {"model", "lambdas.cycle", "lambdas.identity", "data_hash", "generator.width"} <= main.data.params.keys()
    assert {"loss/cycle", "val/photo_to_labels/miou", "test/labels_to_photo/kid"} <= main.data.metrics.keys()
    assert [point.step for point in client.get_metric_history(main.info.run_id, "loss/cycle")] == [1, 2, 3, 4]
    assert {file.path for file in client.list_artifacts(main.info.run_id, "model")} == {
        "model/model.json",
        "model/weights.safetensors",
    }
    assert sum(file.path.endswith(".png") for file in client.list_artifacts(main.info.run_id, "images")) == 4


def test_a_sweep_is_a_parent_with_its_trials_under_it(pipeline):
    _, runs = tracked_runs(pipeline.root)
    (parent,) = (run for run in runs if run.info.run_name == "sweep of main, depth")
    trials = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert len(trials) == 6
    assert "main pairs=4 paired=50 seed=0" in {trial.info.run_name for trial in trials}
    assert {run.info.status for run in (parent, *trials)} == {"FINISHED"}
    assert sum(any(key.startswith("test/") for key in trial.data.metrics) for trial in trials) == 3


def test_winners_are_chosen_on_val_and_alone_scored_on_test(pipeline):
    with (pipeline.root / "results/sweep/trials.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for name, best in (("main", max), ("depth", min)):
        group = [row for row in rows if (row["run"], row["pairs"]) == (name, "4")]
        assert best(group, key=lambda row: float(row["val_score"]))["winner"] == "True"
    for row in rows:
        assert any(value for key, value in row.items() if key.startswith("test/")) == (row["winner"] == "True")
        assert (pipeline.root / "results/sweep" / row["model_folder"] / "model.json").exists() == (
            row["winner"] == "True"
        )


def test_the_best_settings_can_be_pasted_and_give_the_winner(moved):
    edit_params(moved, YAML(typ="safe").load(moved / "results/sweep/best.yaml"))
    assert "found finished" in run(moved, "fewpair", "train", "main-4")


def test_the_model_translates_a_folder(pipeline, streets, tmp_path):
    run(
        tmp_path,
        "fewpair",
        "translate",
        pipeline.root / "results/main/model",
        streets / "test/photo",
        "out",
        "--from",
        "photo",
        "--to",
        "labels",
    )
    written = [np.array(PIL.Image.open(path)) for path in (tmp_path / "out").iterdir()]
    assert [labels.shape for labels in written] == [(32, 32)] * 4
    assert np.max(written) < 8
