import unicodedata
from pathlib import Path

from fewpair.components.data.config import DataConfig
from fewpair.components.data.layout import Scene, find_scenes, unmatched_hint
from fewpair.components.data.prepare import list_scenes
from fewpair.components.data.splits import hold_out


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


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
    touch(tmp_path, "photo/a.jpg", "labels/a_mask.png")
    assert "a_mask.png" in unmatched_hint(find_scenes(tmp_path, ["photo", "labels"]))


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
