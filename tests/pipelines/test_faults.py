"""A full disk, and checkpoints that are damaged or stale."""

import resource
import shutil

import pytest

from fewpair.components import versions
from fewpair.components.errors import UserError
from fewpair.pipelines.files.storage import Storage
from fewpair.pipelines.runs.checkpoints import Checkpoints
from fewpair.pipelines.runs.context import RunContext
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.prepare import run_prepare
from tests.pipelines.support import DEPTH_RUN, edit_params, make_workspace
from tests.support import noise, same, save, tiny_training, weights


@pytest.fixture
def saved(shards, tmp_path):
    """A training that has a checkpoint of its first step, and has taken a second."""
    training, checkpoints = tiny_training(shards), Checkpoints(Storage(str(tmp_path)), "run")
    reports = training.run()
    next(reports)
    checkpoints.save(training, 0)
    kept = weights(training.model)
    next(reports)
    return training, checkpoints, kept


def test_a_full_disk_keeps_the_checkpoint_before(shards, saved):
    training, checkpoints, kept = saved
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UserError, match="the one before it is kept"):
            checkpoints.save(training, 0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    checkpoints.restore(resumed := tiny_training(shards))
    assert same(weights(resumed.model), kept)


def test_weights_that_are_not_finite_never_replace_a_good_checkpoint(shards, saved):
    training, checkpoints, kept = saved
    training.model.critic_x.layers[0].bias.data.fill_(float("nan"))
    with pytest.raises(UserError, match="a weight stopped being finite"):
        checkpoints.save(training, 0)
    checkpoints.restore(resumed := tiny_training(shards))
    assert same(weights(resumed.model), kept)


def test_old_checkpoints_are_pruned_and_a_half_written_one_is_passed_over(shards, saved, tmp_path):
    training, checkpoints, _ = saved
    checkpoints.save(training, 0)
    assert [path.name.lstrip("0") for path in (tmp_path / "checkpoints/run").iterdir()] == ["2"]
    Storage(str(tmp_path)).write(f"checkpoints/run/{3:012d}/shared.safetensors", b"half")
    checkpoints.restore(resumed := tiny_training(shards))
    assert resumed.progress.step == 2


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + bytes(255 - b for b in data[-9:])])
def test_a_damaged_checkpoint_is_never_resumed(shards, saved, tmp_path, damage):
    (path,) = tmp_path.glob("checkpoints/run/*/shared.safetensors")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=r"damaged.*To start the run again, delete"):
        saved[1].restore(tiny_training(shards))


def test_changed_settings_data_or_code_never_take_up_an_old_checkpoint(streets, shards, tmp_path, monkeypatch):
    def resumed_at():
        workspace = Workspace(root)
        run_prepare(workspace)
        run = RunContext.of(workspace).plan("main", workspace.params.run("main"))
        checkpoints, training = Checkpoints(run.storage, run.fingerprint), tiny_training(shards, "pix2pix")
        checkpoints.restore(training)
        step = training.progress.step
        next(training.run())
        checkpoints.save(training, 0)
        return step

    root = make_workspace(tmp_path / "ws", shutil.copytree(streets, tmp_path / "raw"), {"main": DEPTH_RUN})
    assert [resumed_at(), resumed_at()] == [0, 1]
    edit_params(root, {"runs": {"main": {"lr": 0.1}}})
    assert resumed_at() == 0
    save(tmp_path / "raw/train/photo/train00.png", noise(0, (32, 32, 3)))
    assert resumed_at() == 0
    monkeypatch.setitem(versions.MODELS, "pix2pix", 99)
    assert [resumed_at(), resumed_at()] == [0, 1]
