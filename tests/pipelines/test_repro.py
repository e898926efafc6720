import base64
import csv
import io
import json
import os
import shutil
import subprocess

import numpy as np
import PIL.Image
import pytest
import requests
from ruamel.yaml import YAML

from fewpair import Translator
from fewpair.pipelines.tracking.tracker import QUIET_MLFLOW
from tests.pipelines.support import BIN, edit_params, free_port, last_changes, run, server, stages_run, tracked_runs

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


def test_nothing_writes_to_the_raw_data(pipeline, streets):
    assert last_changes(streets) == pipeline.raw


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
    assert {file.path for file in client.list_artifacts(main.info.run_id, "model")} >= {
        "model/model.json",
        "model/weights.safetensors",
    }
    assert sum(file.path.endswith(".png") for file in client.list_artifacts(main.info.run_id, "images")) == 4


def test_a_sweep_is_a_parent_with_its_trials_under_it(pipeline):
    _, runs = tracked_runs(pipeline.root)
    (parent,) = (run for run in runs if run.info.run_name == "sweep of main, depth")
    trials = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert len(trials) == 5  # `paired` has no effect at 0 pairs.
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


def test_experiments_diffs_and_a_remote_work(moved, tmp_path):
    who = {f"GIT_{role}_{key}": "tests@localhost" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    edit_params(moved, {"sweep": None, "runs": {"depth": {"seed": 0}}})
    run(moved, "dvc", "remote", "add", "--default", "store", tmp_path / "store")
    for arguments in (["add", "--all"], ["commit", "--message", "First results"]):
        subprocess.run(["git", *arguments], cwd=moved, env=os.environ | who, check=True, capture_output=True)
    run(moved, "dvc", "push")
    weights = (moved / "results/main/model/weights.safetensors").read_bytes()
    for folder in ("results/main/model", ".dvc/cache"):
        shutil.rmtree(moved / folder)
    run(moved, "dvc", "pull")
    assert (moved / "results/main/model/weights.safetensors").read_bytes() == weights

    run(moved, "dvc", "exp", "run", "evaluate@depth", "-S", "runs.depth.seed=1", **who)
    assert "photo_to_depth.rel" in run(moved, "dvc", "metrics", "diff")


def test_the_logged_model_loads_registers_and_serves(moved, streets, tmp_path):
    client, runs = tracked_runs(moved)
    (main,) = (run for run in runs if run.info.run_name == "main")
    client.create_registered_model("streets")
    assert client.create_model_version("streets", f"runs:/{main.info.run_id}/model", main.info.run_id).version == 1
    picture, port = streets / "test/photo/test00.png", free_port()
    command = [
        "mlflow",
        "models",
        "serve",
        "-m",
        "models:/streets/1",
        "--env-manager",
        "local",
        "-h",
        "127.0.0.1",
        "-p",
        port,
    ]
    environment = {**QUIET_MLFLOW, "MLFLOW_TRACKING_URI": client.tracking_uri, "PATH": f"{BIN}:{os.environ['PATH']}"}
    loading = "import mlflow; print(mlflow.pyfunc.load_model('models:/streets/1').metadata.flavors.keys())"
    assert "python_function" in run(tmp_path, "python", "-c", loading, **environment)
    with server(command, tmp_path / "serve.log", environment, port):
        rows = [{"image": base64.b64encode(picture.read_bytes()).decode(), "source": "photo"}]
        answer = requests.post(f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": rows}, timeout=60)
        refusal = requests.post(answer.url, json={"dataframe_records": [{"image": str(picture), "source": "photo"}]})
    labels = np.array(PIL.Image.open(io.BytesIO(base64.b64decode(answer.json()["predictions"][0]))))
    assert (labels == Translator.load(moved / "results/main/model").translate(picture, "photo")).all()
    assert refusal.status_code == 400
