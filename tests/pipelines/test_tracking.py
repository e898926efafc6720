"""The local MLflow database outlives any fault, and takes any name."""

import io
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import PIL.Image
import pytest

from fewpair.components.errors import UserError
from fewpair.pipelines.runs.history import Event
from fewpair.pipelines.tracking.tracker import Tracker
from tests.pipelines.support import wait_for

pytestmark = pytest.mark.slow
OPEN = "import pathlib, sys; from fewpair.pipelines.tracking.tracker import Tracker; "
OPEN += "Tracker.open(None, pathlib.Path(sys.argv[1]), {})"


@pytest.fixture(scope="module")
def faulted(tmp_path_factory):
    """A folder in which making the database met a full disk and then a kill, and a copy of what the kill cut short."""
    folder, half_made = tmp_path_factory.mktemp("mlflow"), tmp_path_factory.mktemp("half") / "mlflow.db"
    command = [sys.executable, "-c", OPEN, folder]
    full = subprocess.run(
        command,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
        capture_output=True,
        text=True,
    )
    process = subprocess.Popen(command)
    try:
        growing = wait_for(lambda: [path for path in folder.rglob("*.db") if path.stat().st_size > 220_000], process)
    finally:
        process.send_signal(signal.SIGKILL)
        process.wait()
    for path in growing[0].parent.glob("mlflow.db*"):
        shutil.copy(path, half_made.parent)
    return folder, half_made, full.stderr.partition("UserError: ")[2]


@pytest.fixture(scope="module")
def used(faulted):
    folder = faulted[0]
    assert not (folder / "mlflow.db").exists()
    tracker = Tracker.open(None, folder, {})
    return folder, tracker, tracker.run("größe", "abc")


def test_a_full_disk_is_not_blamed_on_the_settings(faulted):
    assert "disk has room" in faulted[2]
    assert "compute.tracking" not in faulted[2]


def test_faults_while_the_database_is_made_leave_nothing_behind(used):
    folder, _, run = used
    assert Tracker.open(None, folder, {}).run("größe", "abc").id == run.id
    assert not list(folder.glob(".mlflow.db-*"))


def test_a_half_made_database_is_set_aside(faulted):
    folder = faulted[1].parent
    assert Tracker.open(None, folder, {}).run("main", "abc").id
    assert (folder / "mlflow.db.unused").exists()


def test_a_database_with_runs_is_never_set_aside(used, tmp_path):
    database = shutil.copy(used[0] / "mlflow.db", tmp_path)
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'unknown'")
    before = (tmp_path / "mlflow.db").read_bytes()
    with pytest.raises(UserError, match=r"the MLflow database .*mlflow\.db cannot be used"):
        Tracker.open(None, tmp_path, {})
    assert (tmp_path / "mlflow.db").read_bytes() == before


def test_an_empty_location_file_moves_no_artifacts(used):
    folder, tracker, run = used
    before = tracker.client.get_run(run.id).info.artifact_uri
    (folder / "location").write_text("")
    assert Tracker.open(None, folder, {}).client.get_run(run.id).info.artifact_uri == before


def test_names_in_any_script_are_logged_apart(used):
    _, tracker, run = used
    PIL.Image.new("RGB", (4, 4)).save(png := io.BytesIO(), "PNG")
    routes = ["größe_to_深度", "größe_to_高度", f"{'a' * 100}_to_{'b' * 100}"]
    classes = ["CD4+", "CD4*", "CD4_", "道路", "पुल", "पूल"]
    scores = {f"größe_to_深度/iou/{name}": float(i) for i, name in enumerate(classes)}
    run.follow([Event(1, 1, scores, dict.fromkeys(routes, png.getvalue()))])
    assert sorted(tracker.client.get_run(run.id).data.metrics.values()) == sorted(scores.values())
    assert len({file.path.partition("+")[0] for file in tracker.client.list_artifacts(run.id, "images")}) == 3
