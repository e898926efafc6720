import csv
import re
import signal
from contextlib import suppress

import psutil
import pytest

from fewpair import Translator
from tests.pipelines.support import (
    DEPTH_RUN,
    alive,
    edit_params,
    family,
    finish,
    kill_tree,
    make_workspace,
    run,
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


def test_two_workers_on_five_pairs_survive_an_interrupt_and_a_kill(streets, tmp_path):
    """They end with the weights of an undisturbed run, as one MLflow run with no doubled points."""
    main = {**TINY, "model": "hybrid", "pairs": 5, "steps": 400, "pool": 4}
    calm, rough = (
        make_workspace(
            tmp_path / name, streets, {"main": main}, compute={"workers": 2, "device": "cpu", "checkpoint_seconds": 0.5}
        )
        for name in ("calm", "rough")
    )
    for root in (calm, rough):
        run(root, "fewpair", "prepare")
    run(calm, "fewpair", "train", "main")

    process = start(rough, "fewpair", "train", "main")
    wait_for(lambda: checkpoints(rough), process)
    members = family(process)
    process.send_signal(signal.SIGINT)
    finish(process, fails=True)
    wait_for(lambda: not alive(members), timeout=20)

    process, reached = start(rough, "fewpair", "train", "main"), checkpoints(rough)[-1]
    wait_for(lambda: max(checkpoints(rough), default=0) > reached, process)
    next(member for member in family(process) if "RayTrainWorker" in " ".join(member.cmdline())).kill()
    assert "A worker failed" in finish(process)

    assert (rough / WEIGHTS).read_bytes() == (calm / WEIGHTS).read_bytes()
    assert checkpoints(rough) == []
    client, (tracked,) = tracked_runs(rough)
    steps = [point.step for point in client.get_metric_history(tracked.info.run_id, "loss/cycle")]
    assert sorted(steps) == list(range(4, 401, 4))


def test_a_notice_saves_a_killed_driver_resumes_and_a_failure_says_where_the_last_model_is(moved):
    edit_params(moved, {"runs": {"depth": {"steps": 1500, "validations": 50}}, "sweep": None})
    pictures = moved / ".fewpair/storage/runs"
    earlier = set(pictures.glob("*/pictures/*"))
    process = start(moved, "dvc", "repro", "train@depth")
    wait_for(lambda: len(set(pictures.glob("*/pictures/*")) - earlier) > 5, process)
    members = family(process)
    next(
        member for member in members if member.cmdline()[-2:] == ["train", "depth"] and "python" in member.cmdline()[0]
    ).terminate()
    output = finish(process, fails=True)
    wait_for(lambda: not alive(members), timeout=20)
    (saved,) = checkpoints(moved)
    assert not (moved / "results/depth/model").exists()
    assert Translator.load(re.search("the previous model of depth is in (.+)", output)[1]).route().target == "depth"

    edit_params(moved, {"compute": {"checkpoint_seconds": 0.2}})
    process = start(moved, "fewpair", "train", "depth")
    wait_for(lambda: max(checkpoints(moved), default=0) > saved, process)
    members = family(process)
    (worker,) = (member for member in members if "RayTrainWorker" in " ".join(member.cmdline()))
    process.kill()
    process.communicate()
    wait_for(lambda: not alive([worker]), timeout=30)
    for member in alive(members):  # Some of Ray's processes take longer to notice.
        with suppress(psutil.NoSuchProcess):
            member.kill()

    run(moved, "fewpair", "train", "depth")
    client, runs = tracked_runs(moved)
    (tracked,) = (run for run in runs if run.data.params.get("steps") == "1500")
    steps = [point.step for point in client.get_metric_history(tracked.info.run_id, "loss/paired")]
    assert sorted(steps) == list(range(15, 1501, 15))


def trials(root):
    with (root / "results/sweep/trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))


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
    output = run(moved, "fewpair", "sweep")
    first, second, third = trials(moved)
    assert first["state"] == "finished"
    assert third["state"] in ("finished", "stopped")
    if "1 at a time" in output:
        assert (second["state"], second["steps"]) == ("stopped", "20")
