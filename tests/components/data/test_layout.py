import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fewpair.components.data.config import DataConfig
from fewpair.components.data.layouts import list_scenes
from fewpair.components.data.layouts.folders import unmatched_hint
from fewpair.components.data.scenes import Scene
from fewpair.components.data.splits import hold_out
from fewpair.components.errors import UserError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def find_scenes(root, names):
    return list_scenes(DataConfig(path=str(root), modalities={name: {"kind": "image"} for name in names}), root)


def groups(scenes):
    return {(scene.split, scene.name): scene.group for scene in scenes}


def test_names_match_as_a_person_would_match_them(tmp_path):
    touch(tmp_path / "Training/Photo", "IMG_1.JPG", "scan.1.png", "scan.2.png", "café {x}.png", "city/a.png")
    touch(tmp_path / "Training/Photo", ".DS_Store", "._a.png", "Thumbs.db", "a.xml", ".ipynb_checkpoints/a.png")
    touch(
        tmp_path / "Training/labels", "img_1.png", "scan.1.png", unicodedata.normalize("NFD", "café {x}.png"), "a.png"
    )
    touch(tmp_path / "valid", "photo/scan.2.png")
    assert groups(find_scenes(tmp_path, ["photo", "labels"])) == {
        ("train", "IMG_1"): "labels+photo",
        ("train", "scan.1"): "labels+photo",
        ("train", "café {x}"): "labels+photo",
        ("train", "scan.2"): "photo",
        ("train", "city/a"): "photo",
        ("train", "a"): "labels",
        ("val", "scan.2"): "photo",
    }


def test_splits_may_lie_inside_the_modalities(tmp_path):
    touch(tmp_path, "A/train/1.png", "B/train/1.png", "A/test/1.png")
    assert groups(find_scenes(tmp_path, ["A", "B"])) == {("train", "1"): "A+B", ("test", "1"): "A"}


def test_equal_names_in_cyclegans_folders_are_no_pairs(tmp_path):
    touch(tmp_path, "trainA/1.png", "trainB/1.png", "testA/1.png")
    assert [(scene.split, scene.group) for scene in find_scenes(tmp_path, ["A", "B"])] == [
        ("test", "A"),
        ("train", "A"),
        ("train", "B"),
    ]


def test_sources_are_never_matched_with_each_other(tmp_path):
    touch(tmp_path, "day/photo/1.png", "day/labels/1.png", "dusk/photo/1.png", "dusk/labels/1.png")
    modalities = {"photo": {"kind": "image"}, "labels": {"kind": "labels"}}
    config = DataConfig(sources=["day", {"path": "dusk", "unpaired": True}], modalities=modalities)
    assert [scene.group for scene in list_scenes(config, tmp_path)] == ["labels+photo", "labels", "photo"]


def test_zero_pairs_are_never_silent(tmp_path):
    touch(tmp_path, "photo/a.jpg", "labels/mask_a.png")
    assert "mask_a.png" in unmatched_hint(find_scenes(tmp_path, ["photo", "labels"]))


@pytest.mark.parametrize(
    ("photos", "labels", "pairs"),
    [
        (["a", "b"], ["a_mask", "b_MASK"], ["a", "b"]),
        (["x_1_rgb", "y_1_rgb"], ["x_1_gt.v2", "z_1_gt.v2"], ["x_1"]),
        (["a_day", "b_day"], ["a_day", "b_day"], ["a_day", "b_day"]),
        (["scan.1"], ["scan.2"], []),
    ],
)
def test_an_ending_that_all_of_a_modalitys_names_share_is_passed_over(tmp_path, photos, labels, pairs):
    touch(tmp_path, *(f"photo/{name}.jpg" for name in photos), *(f"labels/{name}.png" for name in labels))
    assert [scene.name for scene in find_scenes(tmp_path, ["photo", "labels"]) if len(scene.files) == 2] == pairs


NAMES = st.sets(st.text("aé1.{ ", max_size=3).map("s{}0".format), min_size=1, max_size=6)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(photos=NAMES, labels=NAMES)
def test_the_pairs_are_the_names_in_common_and_no_file_is_lost(tmp_path_factory, photos, labels):
    root, photos, labels = tmp_path_factory.mktemp("names"), photos | {"p"}, labels | {"l"}
    touch(root, *(f"photo/{name}.jpg" for name in photos), *(f"labels/{name.upper()}.PNG" for name in labels))
    scenes = find_scenes(root, ["photo", "labels"])
    assert {scene.name.lower() for scene in scenes if len(scene.files) == 2} == photos & labels
    assert sum(len(scene.files) for scene in scenes) == len(photos) + len(labels)


def test_a_group_stays_in_one_split():
    scenes = [Scene(f"site{i % 5}_tile{i}", "train", {"photo": Path()}) for i in range(100)]
    hold_out(scenes, 0.1, r"^(site\d)_")
    assert len({(scene.name[:5], scene.split) for scene in scenes}) == 5
    assert {scene.split for scene in scenes} == {"train", "val", "test"}
    with pytest.raises(UserError, match="'site' is in both train and"):
        hold_out(scenes, 0.1, "site")
    with pytest.raises(UserError, match="finds nothing"):
        hold_out(scenes, 0.1, "specimen")


def held_out(count, extra=()):
    scenes = [*(Scene(f"s{i}", "train", {"photo": Path()}) for i in range(count)), *extra]
    notes = hold_out(scenes, 0.1)
    return {scene.name: scene.split for scene in scenes}, notes


def test_holding_out_is_announced_and_unmoved_by_more_scenes():
    few, notes = held_out(200)
    many, _ = held_out(1000)
    assert few.items() <= many.items()
    assert 70 < list(many.values()).count("val") < 130
    assert 70 < list(many.values()).count("test") < 130
    assert "no val split" in notes[0]
    assert "no test split" in notes[1]


def test_only_missing_splits_are_filled():
    splits, notes = held_out(50, [Scene("given", "test", {"photo": Path()})])
    assert [name for name, split in splits.items() if split == "test"] == ["given"]
    assert len(notes) == 1


def test_small_sets_get_a_scene_in_each_split_and_tiny_ones_keep_all():
    assert set(held_out(8)[0].values()) == {"train", "val", "test"}
    assert set(held_out(5)[0].values()) == {"train"}
