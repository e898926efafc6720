import csv
import signal

import pytest

from fewpair import Translator
from fewpair.pipelines.tracking.tracker import QUIET_MLFLOW
from tests.pipelines.support import (
    DEPTH_RUN,
    alive,
    edit_params,
    family,
    finish,
    free_port,
    kill_tree,
    make_workspace,
    run,
    server,
    start,
    tracked_runs,
    wait_for,
)
from tests.support import TINY

pytestmark = pytest.mark.slow
WEIGHTS = "results/main/model/weights.safetensors"


def checkpoints(root):
    try:
        return sorted(int(path.parent.name) for path in root.glob(".fewpair/storage/checkpoints/*/*/complete"))
    except FileNotFoundError:  # An old one was pruned under our feet.
        return []


def past_a_checkpoint(root, *command):
    reached, process = max(checkpoints(root), default=0), start(root, *command)
    wait_for(lambda: max(checkpoints(root), default=0) > reached, process)
    return process


def read_until(process, text):
    said = ""
    while text not in said:
        line = process.stdout.readline()
        assert line, said
        said += line


def is_stage(process, name):
    return process.cmdline()[-2:] == ["train", name] and "python" in process.cmdline()[0]


def test_two_workers_on_five_pairs_survive_an_interrupt_and_every_kill(streets, tmp_path):
    """They end with the weights of an undisturbed run, as one MLflow run with no doubled points."""
    main = {**TINY, "model": "hybrid", "pairs": 5, "steps": 600, "pool": 4}
    calm, rough = (
        make_workspace(
            tmp_path / name, streets, {"main": main}, compute={"workers": 2, "device": "cpu", "checkpoint_seconds": 0.5}
        )
        for name in ("calm", "rough")
    )
    run(calm, "fewpair", "prepare")
    run(rough, "dvc", "repro", "prepare")
    run(calm, "fewpair", "train", "main")

    process = past_a_checkpoint(rough, "fewpair", "train", "main")
    members = family(process)
    process.send_signal(signal.SIGINT)
    finish(process, fails=True)
    wait_for(lambda: not alive(members), timeout=20)

    process = past_a_checkpoint(rough, "fewpair", "train", "main")
    members = family(process)
    process.kill()
    process.communicate()
    wait_for(lambda: not alive(members), timeout=90)

    dvc = past_a_checkpoint(rough, "dvc", "repro", "train@main")
    stage = next(member for member in alive(family(dvc)) if is_stage(member, "main"))
    worker = next(member for member in alive(family(dvc)) if "RayTrainWorker" in " ".join(member.cmdline()))
    dvc.kill()
    dvc.wait()
    stage.suspend()
    try:
        worker.kill()
        again = start(rough, "dvc", "repro", "train@main")
        read_until(again, "Another process")
    finally:
        stage.resume()
    assert "found finished" in finish(again)
    assert "A worker failed" in dvc.communicate()[0]

    assert (rough / WEIGHTS).read_bytes() == (calm / WEIGHTS).read_bytes()
    assert checkpoints(rough) == []
    client, (tracked,) = tracked_runs(rough)
    steps = [point.step for point in client.get_metric_history(tracked.info.run_id, "loss/cycle")]
    assert sorted(steps) == list(range(6, 601, 6))


def test_a_notice_saves_and_the_last_model_stays(moved):
    before = (moved / "results/depth/model/weights.safetensors").read_bytes()
    edit_params(moved, {"runs": {"depth": {"steps": 1500, "validations": 50}}, "sweep": None})
    pictures = moved / ".fewpair/storage/runs"
    earlier = set(pictures.glob("*/pictures/*"))
    process = start(moved, "dvc", "repro", "train@depth")
    wait_for(lambda: len(set(pictures.glob("*/pictures/*")) - earlier) > 5, process)
    members = family(process)
    next(member for member in members if is_stage(member, "depth")).terminate()
    output = finish(process, fails=True)
    wait_for(lambda: not alive(members), timeout=20)
    assert len(checkpoints(moved)) == 1
    assert "depth is trained again, since these changed: `steps`, `validations`" in output
    assert (moved / "results/depth/model/weights.safetensors").read_bytes() == before


def test_training_outlives_the_tracking_server_which_gets_the_rest_when_it_is_back(moved, tmp_path):
    port = free_port()
    command = ["mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1]
    environment = QUIET_MLFLOW | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    changes = {"steps": 600, "validations": 20}
    edit_params(moved, {"runs": {"depth": changes}, "sweep": None, "compute": {"tracking": f"http://127.0.0.1:{port}"}})
    with server(command, tmp_path / "mlflow.log", environment, port):
        process = start(moved, "fewpair", "train", "depth")
        read_until(process, "depth 60/600")
    assert "MLflow cannot be used" in finish(process, fails=True)
    assert Translator.load(moved / "results/depth/model").route().target == "depth"
    with server(command, tmp_path / "mlflow.log", environment, port):
        assert "found finished" in run(moved, "fewpair", "train", "depth")
        client, (tracked,) = tracked_runs(moved)
        steps = [point.step for point in client.get_metric_history(tracked.info.run_id, "loss/paired")]
    assert (tracked.info.status, sorted(steps)) == ("FINISHED", list(range(6, 601, 6)))


def trials(root):
    with (root / "results/sweep/trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_an_interrupted_sweep_saves_its_running_trials_and_finishes_them_later(moved):
    edit_params(moved, {"sweep": None})
    edit_params(moved, {"sweep": {"run": "depth", "pairs": 3, "settings": {"steps": 1000, "validations": 20}}})
    pictures = moved / ".fewpair/storage/runs"
    earlier = set(pictures.glob("*/pictures/*"))
    process = start(moved, "fewpair", "sweep")
    wait_for(lambda: set(pictures.glob("*/pictures/*")) - earlier, process)
    members = family(process)
    process.send_signal(signal.SIGINT)
    finish(process, fails=True)
    wait_for(lambda: not alive(members), timeout=20)
    assert len(checkpoints(moved)) == 1
    run(moved, "fewpair", "sweep")
    assert [(row["state"], row["steps"]) for row in trials(moved)] == [("finished", "1000")]


def test_a_killed_sweep_repeats_no_finished_trial_and_a_diverged_one_stops_no_other(moved):
    sweep = {"run": "depth", "pairs": 3, "lambdas": {"paired": [1e39, 1, 2, 3, 4]}, "settings": {"steps": 100}}
    edit_params(moved, {"sweep": sweep})
    records = moved / ".fewpair/storage/runs"
    earlier = set(records.glob("*/run.json"))
    process = start(moved, "fewpair", "sweep")
    finished = wait_for(lambda: set(records.glob("*/run.json")) - earlier, process)
    kill_tree(process)
    times = {path: path.stat().st_mtime_ns for path in finished}

    output = run(moved, "fewpair", "sweep")
    assert "of which 0 are done" not in output
    assert {path: path.stat().st_mtime_ns for path in finished} == times
    diverged, *others = trials(moved)
    assert (diverged["state"], [row["state"] for row in others]) == ("failed", ["finished"] * 4)
    assert "stopped being finite" in diverged["error"]


def test_trials_of_two_workers_run_through_ray_train_and_are_stopped_without_a_stall(moved):
    """With no loss on its generator, the second trial cannot keep up with the first. The third needs its CPUs back."""
    edit_params(moved, {"sweep": None, "compute": {"workers": 2, "device": "cpu"}})
    settings = {"steps": 80, "validations": 4, "lr": 0.01, "lambdas": {"adversarial": 0}}
    edit_params(
        moved,
        {
            "runs": {"depth": DEPTH_RUN},
            "sweep": {"run": "depth", "lambdas": {"paired": [100, 0, 50]}, "settings": settings},
        },
    )
    run(moved, "fewpair", "sweep")
    first, second, third = trials(moved)
    assert {first["state"], third["state"]} == {"finished", "stopped"}
    assert (second["state"], second["steps"]) == ("stopped", "20")
