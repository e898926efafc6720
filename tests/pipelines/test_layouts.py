"""`init` and `prepare` on data sets that are laid out as their publishers describe."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import PIL.Image
import pytest
import scipy.io

from fewpair.components.data.store import Store
from fewpair.components.errors import UserError
from fewpair.pipelines.commands.init import run_init
from fewpair.pipelines.settings.params import Params
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.fingerprint import write_fingerprints
from fewpair.pipelines.stages.prepare import run_prepare
from tests.pipelines.support import edit_params
from tests.support import noise, save

EXAMPLES = Path(__file__).parents[2] / "examples"
QUARTERS = np.kron([[0, 1], [2, 3]], np.ones((8, 8), int))


def prepared(workspace, **data):
    edit_params(workspace, {"data": {"size": 16, **data}})
    write_fingerprints(Workspace(workspace))
    run_prepare(Workspace(workspace))
    store = Store(workspace / "data/shards", "train")
    return store, {name: split.groups for name, split in store.manifest.splits.items()}


def initialised(raw, **data):
    before = {path: path.read_bytes() for path in raw.rglob("*") if path.is_file()}
    run_init(raw.with_name("ws"), raw, None, None)
    result = prepared(raw.with_name("ws"), **data)
    assert {path: path.read_bytes() for path in raw.rglob("*") if path.is_file()} == before
    return result


def side_by_side(raw):
    for seed, name in enumerate(("train/1.png", "train/2.png", "val/1.png")):
        save(raw / name, np.hstack([noise(seed), noise(seed + 10)]))


def cityscapes(raw):
    for seed, (split, city) in enumerate(
        [("train", "aachen"), ("val", "frankfurt"), ("val", "lindau"), ("test", "bonn"), ("train_extra", "bayreuth")]
    ):
        name = f"{split}/{city}/{city}_000000_000019"
        save(raw / f"leftImg8bit/{name}_leftImg8bit.png", noise(seed))
        save(raw / f"disparity/{name}_disparity.png", np.array([0, 257, 513, 2561], np.uint16)[QUARTERS])
        if split != "train_extra":
            save(raw / f"gtFine/{name}_gtFine_labelIds.png", np.array([1, 7, 26, 33], np.uint8)[QUARTERS])
            save(raw / f"gtFine/{name}_gtFine_color.png", noise())
            save(raw / f"gtFine/{name}_gtFine_instanceIds.png", QUARTERS.astype(np.uint16))


def mapillary(raw):
    for seed, (split, key) in enumerate(
        [("training", "--a"), ("validation", "b"), ("validation", "c"), ("testing", "d")]
    ):
        save(raw / split / "images" / f"{key}.jpg", noise(seed + 20))
        labels = PIL.Image.fromarray(QUARTERS.astype(np.uint8))
        labels.putpalette(range(12))
        for folder in ("labels", "instances") if split != "testing" else ():
            save(raw / split / folder / f"{key}.png", labels)
    labels = [{"readable": name, "evaluate": name != "Unlabeled"} for name in ("Bird", "Curb", "Sky", "Unlabeled")]
    (raw / "config.json").write_text(json.dumps({"labels": labels}))


def nyu(raw):
    """MATLAB stores arrays with their axes reversed."""
    raw.mkdir(parents=True)
    with h5py.File(raw / "nyu_depth_v2_labeled.mat", "w", userblock_size=512) as file:
        file["images"] = np.stack([noise(seed).T for seed in range(4)])
        file["labels"] = np.stack([np.array([0, 21, 11, 157], np.uint16)[QUARTERS].T] * 4)
        file["depths"] = np.stack([(QUARTERS + 0.5).astype(np.float32).T] * 4)
    mapping = np.full(894, 40)
    mapping[[20, 10, 156]] = 1, 2, 4
    scipy.io.savemat(raw / "classMapping40.mat", {"mapClass": mapping})
    scipy.io.savemat(raw / "splits.mat", {"trainNdxs": [[3], [4]], "testNdxs": [[1], [2]]})


def corners(store, modality):
    return store.stack(store.having(modality)[:1], modality)[0, 0, ::8, ::8].flatten().tolist()


def test_pix2pix_side_by_side(tmp_path, capsys):
    side_by_side(tmp_path / "raw")
    store, groups = initialised(tmp_path / "raw")
    assert (groups["train"], groups["val"]) == ({"A+B": 2}, {"A+B": 1})
    assert np.array_equal(store.stack([1], "B")[0].permute(1, 2, 0), noise(11))
    assert "side by side" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folders", "groups"),
    [
        (("A/train", "B/train"), {"A+B": 1}),
        (("trainA", "trainB"), {"A": 1, "B": 1}),
        (("train_img", "train_label"), {"img+label": 1}),
    ],
)
def test_the_folders_of_pix2pix_cyclegan_and_pix2pixhd(tmp_path, folders, groups):
    for folder, pixels in zip(folders, (noise(), QUARTERS.astype(np.uint8)), strict=True):
        save(tmp_path / "raw" / folder / "1.png", pixels)
    assert initialised(tmp_path / "raw")[1]["train"] == groups


@pytest.mark.parametrize(("data", "workspace"), [("data", "."), (".", "."), (".", "ws")])
@pytest.mark.parametrize("paired_in_one_file", [True, False])
def test_what_a_workspace_writes_is_never_taken_for_data(tmp_path, data, workspace, paired_in_one_file):
    data, workspace = tmp_path / data, tmp_path / workspace
    if paired_in_one_file:
        side_by_side(data)
    else:
        for seed, name in enumerate("AB"):
            save(data / name / "1.png", noise(seed))
    run_init(workspace, data, None, None)
    first = prepared(workspace)[0].manifest
    for name in ("results/run/grid.png", "dvc_plots/static/grid.png"):
        save(workspace / name, noise())
    assert prepared(workspace)[0].manifest == first
    (workspace / "params.yaml").unlink()
    run_init(workspace, data, None, None)
    assert list(Params.load(workspace).data.modalities) == ["A", "B"]


def test_cityscapes(tmp_path):
    cityscapes(tmp_path / "raw")
    store, groups = initialised(tmp_path / "raw")
    whole = {"depth+labels+photo": 1}
    assert groups == {"train": {**whole, "photo": 1}, "val": whole, "test": whole}
    assert store.manifest.modalities["labels"].encoded_channels == 19
    assert (corners(store, "labels"), corners(store, "depth")) == ([-1, 0, 13, 18], [0, 1, 2, 10])


def test_mapillary(tmp_path):
    mapillary(tmp_path / "raw")
    store, groups = initialised(tmp_path / "raw")
    assert list(groups.values()) == [{"labels+photo": 1}] * 3
    assert store.manifest.modalities["labels"].classes == {0: "Bird", 1: "Curb", 2: "Sky"}
    assert corners(store, "labels") == [0, 1, 2, -1]


def test_nyu_with_13_or_40_classes(tmp_path):
    nyu(raw := tmp_path / "raw")
    store, groups = initialised(raw)
    assert [sum(group.values()) for group in groups.values()] == [2, 1, 1]
    assert np.array_equal(store.stack([0], "photo")[0].permute(1, 2, 0), noise(2))
    names = [None, *store.manifest.modalities["labels"].classes.values()]
    assert [names[number + 1] for number in corners(store, "labels")] == [None, "wall", "floor", "bed"]
    assert corners(store, "depth") == [0.5, 1.5, 2.5, 3.5]
    forty = {"path": None, "sources": [{"path": str(raw), "classes": 40}], "modalities": {"labels": {"classes": None}}}
    assert list(prepared(tmp_path / "ws", **forty)[0].manifest.modalities["labels"].classes) == [1, 2, 4]


def test_nyu_without_its_splits_is_refused(tmp_path):
    nyu(tmp_path / "raw")
    (tmp_path / "raw/splits.mat").unlink()
    with pytest.raises(UserError, match=r"splits\.mat must lie beside"):
        run_init(tmp_path / "ws", tmp_path / "raw", None, None)


@pytest.mark.parametrize(
    ("name", "shape", "size"), [("a.tif", (1024, 1024), "native"), ("a.jpg", (1024, 1536), (128, 128))]
)
def test_large_surveys_are_kept_at_their_resolution_and_camera_photos_are_not(tmp_path, name, shape, size):
    save(tmp_path / "raw/image" / name, noise(0, shape))
    save(tmp_path / "raw/mask/a.png", noise(0, shape) // 128)
    run_init(tmp_path / "ws", tmp_path / "raw", None, None)
    assert Params.load(tmp_path / "ws").data.size == size


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_example_loads_and_prepares_its_data(tmp_path, example):
    for name, write in {"cityscapes": cityscapes, "mapillary": mapillary, "maps": side_by_side, "nyuv2": nyu}.items():
        write(tmp_path / "data/raw" / name)
    shutil.copy(example, tmp_path / "params.yaml")
    store, groups = prepared(tmp_path)
    assert any("+" in group for group in groups["train"])
    if "nyu" in example.name:
        assert store.manifest.modalities["labels"].encoded_channels == 12
