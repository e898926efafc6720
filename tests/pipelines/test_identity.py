"""A run is trained again only if its weights could differ, and is never stored under other data's name."""

import importlib
import json
import shutil
import sys
import threading
import time

import numpy as np
import PIL.Image
import pytest

from fewpair import Translator
from fewpair.components import versions
from fewpair.components.errors import UserError
from fewpair.components.models.table import MODELS
from fewpair.pipelines.runs import code
from fewpair.pipelines.runs.context import RunContext
from fewpair.pipelines.runs.identity import changes
from fewpair.pipelines.runs.worker import run_worker
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.prepare import run_prepare
from fewpair.pipelines.stages.train import run_train
from fewpair.pipelines.tracking.tracker import Tracker
from tests.pipelines.support import CLASSES, edit_params, make_workspace, tracked_runs
from tests.support import CPU, TINY, noise, save, write_streets

RUN = {**TINY, "model": "pix2pix"}


@pytest.fixture
def root(streets, tmp_path):
    return make_workspace(tmp_path / "ws", shutil.copytree(streets, tmp_path / "raw"), {"main": RUN})


def planned(root):
    run_prepare(workspace := Workspace(root))
    return RunContext.of(workspace).plan("main", workspace.params.run("main"))


def trained(root):
    run = planned(root)
    run_worker(run, CPU, lambda event: None)
    return run


def add_test_scene(root):
    more = write_streets(root.with_name("more"), (0, 0, 5))
    for path in more.glob("test/*/test04.png"):
        shutil.copy(path, root.with_name("raw") / path.relative_to(more))


def name_classes(root):
    edit_params(root, {"data": {"modalities": {"labels": {"classes": CLASSES}}}})


def redraw(name):
    return lambda root: save(root.with_name("raw") / name, noise(7, (32, 32, 3)))


def rename_a_pair(root):
    for path in root.with_name("raw").glob("train/*/train11.png"):
        path.rename(path.with_name("train99.png"))


def swap_depths(root):
    first, second = (root.with_name("raw") / f"train/depth/train0{number}.png" for number in (0, 1))
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])


@pytest.mark.parametrize(
    ("settings", "edit", "changed"),
    [
        ({}, add_test_scene, []),
        ({}, name_classes, []),
        ({}, rename_a_pair, []),
        ({}, swap_depths, []),
        ({}, redraw("train/photo/loose.png"), []),
        ({"select": "last"}, redraw("val/photo/val00.png"), []),
        ({}, redraw("val/photo/val00.png"), ["its validation scenes"]),
        ({"model": "hybrid"}, redraw("train/photo/loose.png"), ["its unpaired images"]),
        ({}, redraw("train/photo/train00.png"), ["its pairs"]),
        ({}, lambda root: edit_params(root, {"runs": {"main": {"lambdas": {"paired": 3}}}}), ["`lambdas.paired`"]),
        (
            {},
            lambda root: edit_params(root, {"data": {"modalities": {"labels": {"ignore": [255, 7]}}}}),
            ["the modalities' classes, ranges or size"],
        ),
    ],
)
def test_only_what_can_change_the_weights_changes_the_fingerprint_and_is_named(root, settings, edit, changed):
    edit_params(root, {"runs": {"main": settings}})
    before = planned(root)
    edit(root)
    after = planned(root)
    assert changes(before.identity, after.identity) == changed
    assert (before.fingerprint != after.fingerprint) == bool(changed)


def test_a_new_version_of_the_model_or_the_loop_is_named(root, monkeypatch):
    before = planned(root).identity
    monkeypatch.setitem(versions.MODELS, "hybrid", 99)
    assert changes(before, planned(root).identity) == []
    monkeypatch.setitem(versions.MODELS, "pix2pix", 99)
    monkeypatch.setattr(versions, "LOOP", 99)
    assert changes(before, planned(root).identity) == ["the training loop", "the model's code"]


@pytest.mark.parametrize(
    "statement", ["from own_nets.blocks import WIDTH", "import own_nets.blocks", "from own_nets import blocks"]
)
def test_a_users_model_goes_by_its_source_and_its_absolute_imports(root, tmp_path, monkeypatch, statement):
    def fingerprint_with(blocks):
        (tmp_path / "own_nets/blocks.py").write_text(blocks)
        code._read.cache_clear()
        return planned(root).fingerprint

    (tmp_path / "own_nets").mkdir()
    (tmp_path / "own_nets/blocks.py").write_text("WIDTH = 1")
    base = f"from {MODELS['pix2pix'].__module__} import Pix2Pix"
    (tmp_path / "own_model.py").write_text(f"{base}\n{statement}\nclass Own(Pix2Pix): ...")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        monkeypatch.setitem(MODELS, "own", importlib.import_module("own_model").Own)
        edit_params(root, {"runs": {"main": {"model": "own"}}})
        first, reworded, edited = map(fingerprint_with, ("WIDTH = 1", '"""Blocks."""\nWIDTH = 1', "WIDTH = 2"))
    finally:
        for name in ("own_model", "own_nets", "own_nets.blocks"):
            sys.modules.pop(name, None)
    assert first == reworded != edited


def test_a_run_keeps_the_shards_that_it_was_planned_on(root, streets, tmp_path):
    expected = trained(make_workspace(tmp_path / "undisturbed", streets, {"main": RUN}))
    run = planned(root)
    for path in root.with_name("raw").glob("*/labels/*.png"):
        save(path, np.array(PIL.Image.open(path))[::-1])
    assert planned(root).fingerprint != run.fingerprint
    run_worker(run, CPU, lambda event: None)
    assert run.local_weights.read_bytes() == expected.local_weights.read_bytes()


def test_a_second_workspace_waits_for_the_same_run_in_a_shared_storage(root, streets, tmp_path):
    other = make_workspace(tmp_path / "other", streets, {"main": RUN})
    for workspace in (root, other):
        edit_params(workspace, {"compute": {"storage": str(tmp_path / "shared")}})
    first, second, found = planned(root), planned(other), []

    def wait():
        with second.lock():
            found.append(second.finished)

    with first.lock():
        (waiting := threading.Thread(target=wait)).start()
        time.sleep(0.2)
        run_worker(first, CPU, lambda event: None)
    waiting.join()
    assert found == [True]


@pytest.mark.slow
def test_a_finished_run_gets_the_new_class_names_and_needs_no_storage_after_a_pull(root, capsys):
    trained(root)
    run_train(Workspace(root), "main")
    weights = (root / "results/main/model/weights.safetensors").read_bytes()
    shutil.rmtree(root / ".fewpair/storage")
    add_test_scene(root)
    name_classes(root)
    run = planned(root)
    run_train(Workspace(root), "main")
    assert capsys.readouterr().out.count("found finished") == 2
    assert (root / "results/main/model/weights.safetensors").read_bytes() == weights
    assert [*Translator.load(root / "results/main/model").description.modalities["labels"].classes.values()] == CLASSES
    assert json.loads((root / "results/main/run.json").read_text())["data_hash"] == run.inputs.data_hash


def test_damaged_weights_in_storage_are_never_served(root, tmp_path):
    run = trained(root)
    run.local_weights.write_bytes(run.local_weights.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(UserError, match="damaged"):
        run.fetch_model(tmp_path / "model")


@pytest.mark.slow
def test_a_run_resumes_in_mlflow_after_one_more_test_scene(root):
    run = planned(root)
    Tracker.of(Workspace(root)).run("main", run.fingerprint).start(run)
    add_test_scene(root)
    trained(root)
    run_train(Workspace(root), "main")
    assert [run.info.status for run in tracked_runs(root)[1]] == ["FINISHED"]


def test_a_run_that_cannot_fit_in_memory_is_refused_before_ray_starts(root):
    edit_params(root, {"runs": {"main": {"size": 4096, "batch_size": 4096}}})
    planned(root)
    with pytest.raises(UserError, match="a training step needs at least"):
        run_train(Workspace(root), "main")
