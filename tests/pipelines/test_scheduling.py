"""Commands and workers share the cores fairly, unless the user says otherwise."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from fewpair.components.hardware import cores
from fewpair.pipelines.scheduling import BRIEF_SPIN, NICENESS, PINNED, WAITING, worker_environment
from tests.pipelines.support import family, finish, make_workspace, start, tracked_runs, wait_for
from tests.support import TINY, noise, save


@pytest.fixture(autouse=True)
def _unset(monkeypatch):
    for name in (*WAITING, NICENESS):
        monkeypatch.delenv(name, raising=False)


def test_a_users_own_values_win(monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "active")
    monkeypatch.setenv(NICENESS, "7")
    assert worker_environment() == worker_environment(one_worker_on_all_cores=True) == {NICENESS: "7"}


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU OpenMP")
def test_a_command_sets_the_spin_count_before_openmp_reads_it():
    command, environment = [sys.executable, "-m", "fewpair", "models"], os.environ | {"OMP_DISPLAY_ENV": "verbose"}
    said = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    assert f"GOMP_SPINCOUNT = '{BRIEF_SPIN['GOMP_SPINCOUNT']}'" in said


@pytest.mark.slow
def test_unusual_names_train_on_a_worker_of_the_commands_own_priority(tmp_path):
    for index in range(10):
        save(tmp_path / f"raw/train/größe/{index}.png", noise(index))
        save(tmp_path / f"raw/train/深度/{index}.png", noise(100 + index)[..., 0] % 3)
    modalities = {"größe": {"kind": "image"}, "深度": {"kind": "labels", "classes": ["straße", "空", "c"]}}
    runs = {"10": {**TINY, "model": "pix2pix", "modalities": list(modalities)}}
    root = make_workspace(tmp_path / "ws", tmp_path / "raw", runs, modalities)
    process = start(root, "dvc", "repro", "train@10")

    def worker():
        for member in family(process):
            with suppress(psutil.Error):
                if "RayTrainWorker" in " ".join(member.cmdline()):
                    return member.nice(), psutil.Process(member.ppid()).environ()

    try:
        niceness, inherited = wait_for(worker, process)
    finally:
        output = finish(process)
    assert niceness == os.nice(0)
    assert inherited.items() >= (BRIEF_SPIN | (PINNED if cores() > 1 else {})).items()
    assert "Training goes on" not in output
    client, (run,) = tracked_runs(root)
    assert run.info.status == "FINISHED"
    assert "val/größe_to_深度/miou" in run.data.metrics
    assert client.list_artifacts(run.info.run_id, "images")
