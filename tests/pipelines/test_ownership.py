"""A stage replaces only what fewpair wrote, and a failed or killed one loses nothing and leaves nothing."""

import os
import shutil
import subprocess
import sys

import pytest

from fewpair.components.data.shards import read_index
from fewpair.components.errors import UserError
from fewpair.pipelines.files.folders import replacing, scratch_beside
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.fingerprint import write_fingerprints
from fewpair.pipelines.stages.prepare import run_prepare
from tests.pipelines.support import DEPTH_RUN, edit_params, make_workspace, run
from tests.support import write_streets


@pytest.fixture
def root(streets, tmp_path):
    return make_workspace(tmp_path / "ws", shutil.copytree(streets, tmp_path / "raw"), {"main": DEPTH_RUN})


def plant(path, text='{"mine": 1}'):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "data/shards/train-00000.tar",
        "data/shards/manifest.json",
        "data/shards/train/photo/a.png",
        "results/judge/notes.txt",
        "results/sweep/trials.csv",
        "results/report.html",
        "results/evaluations/main/summary.json",
        "results/main/model/weights.safetensors",
        "results/main/run.json",
        "results/main/history.csv",
        "results/main/metrics.json",
    ],
)
def test_the_first_stage_refuses_a_users_file_where_an_output_goes(root, name):
    path = plant(root / name)
    with pytest.raises(UserError, match="did not write") as refusal:
        write_fingerprints(Workspace(root))
    assert str(path) in str(refusal.value)


def test_a_file_that_is_put_among_the_shards_before_or_during_a_stage_is_kept(root):
    run_prepare(workspace := Workspace(root))
    plant(workspace.shards / ".DS_Store")
    run_prepare(workspace)
    with pytest.raises(UserError, match=r"notes\.txt"), replacing(workspace.shards):
        notes = plant(workspace.shards / "notes.txt")
    with pytest.raises(UserError, match=r"notes\.txt"):
        run_prepare(workspace)
    assert notes.exists()
    assert (workspace.shards / "manifest.json").exists()


def test_shards_that_are_linked_to_another_disk_stay_there(root, tmp_path):
    (tmp_path / "disk").mkdir()
    (root / "data").mkdir()
    (root / "data/shards").symlink_to(tmp_path / "disk")
    run_prepare(Workspace(root))
    assert (root / "data/shards").is_symlink()
    assert (tmp_path / "disk/manifest.json").exists()


def test_a_killed_processs_scratch_folder_goes_and_no_other(root):
    code = (
        f"from {scratch_beside.__module__} import *; import pathlib, time\n"
        "with scratch_beside(pathlib.Path('data/shards')) as folder:\n"
        "    (folder / 'half.tar').touch(); print(folder.resolve(), flush=True); time.sleep(60)"
    )
    users = plant(root / "data/.shards-backup/.gitignore", "*\n").parent
    with subprocess.Popen([sys.executable, "-c", code], cwd=root, stdout=subprocess.PIPE, text=True) as process:
        scratch = root / process.stdout.readline().strip()
        run_prepare(Workspace(root))
        assert scratch.exists()
        process.kill()
    assert "data/" not in subprocess.check_output(["git", "status", "--short", "-uall"], cwd=root, text=True)
    run_prepare(Workspace(root))
    assert [path for path in (root / "data").iterdir() if path.name != "shards"] == [users]


def test_without_the_raw_data_only_the_shards_of_the_same_settings_are_kept(root, tmp_path):
    run_prepare(Workspace(root))
    shutil.rmtree(tmp_path / "raw")
    write_fingerprints(Workspace(root))
    run_prepare(Workspace(root))
    edit_params(root, {"data": {"size": 16}})
    with pytest.raises(UserError, match="does not exist"):
        run_prepare(Workspace(root))
    assert (root / "data/shards/manifest.json").exists()


@pytest.mark.slow
def test_dvc_keeps_the_users_files_and_the_old_shards_and_a_clone_needs_no_raw_data(root, tmp_path):
    precious = plant(root / "data/shards/mine-000.tar")
    assert "mine-000.tar" in run(root, "dvc", "repro", "prepare", fails=True)
    assert precious.exists()
    precious.unlink()

    run(root, "dvc", "repro", "prepare")
    run(root, "dvc", "remote", "add", "--default", "store", tmp_path / "store")
    run(root, "dvc", "push", "prepare")
    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    for arguments in (["add", "--all"], ["commit", "--message", "Shards"], ["clone", ".", tmp_path / "clone"]):
        subprocess.run([*git, *arguments], cwd=root, check=True, capture_output=True)
    manifest = (root / "data/shards/manifest.json").read_bytes()
    plant(tmp_path / "raw/train/photo/bad.png")
    assert "bad.png" in run(root, "dvc", "repro", "prepare", fails=True)
    assert (root / "data/shards/manifest.json").read_bytes() == manifest

    shutil.rmtree(tmp_path / "raw")
    run(clone := tmp_path / "clone", "fewpair", "init", ".")
    run(clone, "dvc", "pull", "prepare")
    run(clone, "dvc", "repro", "train@main")
    assert (clone / "results/main/model/model.json").exists()


@pytest.mark.slow
def test_all_that_the_pipeline_wrote_is_known_as_its_own(pipeline):
    Workspace(pipeline.root).check_outputs(["main", "depth"])
    assert not list(pipeline.root.glob("data/.shards-*"))


@pytest.mark.slow
def test_weights_take_room_twice_the_users_copy_and_one_for_storage_mlflow_and_dvc(pipeline):
    results = pipeline.root / "results"
    for weights in (results / "main/model/weights.safetensors", *results.glob("sweep/models/*/weights.safetensors")):
        content = weights.read_bytes()
        same_size = (path for path in pipeline.root.rglob("*") if path.stat().st_size == len(content))
        copies = [path.stat().st_ino for path in same_size if path.read_bytes() == content]
        assert (len(copies), len(set(copies)), weights.stat().st_nlink) == (4, 2, 1)


def test_the_stage_keeps_held_out_scenes_out_as_the_data_grows(tmp_path):
    root = make_workspace(tmp_path / "ws", tmp_path / "raw", {"main": DEPTH_RUN})
    held_out = []
    for count in (10, 20, 40):
        write_streets(tmp_path / "raw", (count, 0, 0))
        run_prepare(workspace := Workspace(root))
        held_out.append({entry.name for entry in read_index(workspace.shards, "test")})
    assert set() < held_out[0] <= held_out[1] <= held_out[2]


@pytest.mark.slow
def test_dvc_tracks_every_output_and_an_experiment_deletes_no_other_file(moved):
    from dvc.repo import Repo

    outputs = [path for path in (*moved.glob("results/**/*"), *moved.glob("data/shards/*")) if path.is_file()]
    with Repo(str(moved)) as repo:
        assert [path for path in outputs if repo.dvcignore.is_ignored_file(str(path))] == []
    folders = ("data/shards", "results/judge", "results/main/model", "results/evaluations/main", "results/sweep")
    planted = [plant(moved / folder / "notes.json") for folder in folders]
    who = {f"GIT_{role}_{key}": "tests@localhost" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")}
    subprocess.run(["git", "commit", "--allow-empty", "-m", "Start"], cwd=moved, env=os.environ | who, check=True)
    assert "notes.json" in run(moved, "dvc", "exp", "run", fails=True, **who)
    assert all(path.exists() for path in planted)
