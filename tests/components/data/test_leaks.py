"""Copies and neighbours: refused or noted between the user's splits, and kept together in our own."""

import shutil

import numpy as np
import PIL.Image
import pytest
from scipy.ndimage import gaussian_filter

from fewpair.components.data.shards import read_index
from fewpair.components.data.signatures import neighbours
from fewpair.components.errors import UserError
from tests.support import save, shard

KINDS = {"photo": {"kind": "image"}, "labels": {"kind": "labels"}}


def landscape(seed, width=64):
    """A photo with coarse and fine detail, and an intricate label map."""
    random = np.random.default_rng(seed)
    coarse, fine = (gaussian_filter(random.normal(size=(48, width)), sigma) for sigma in (5, 1))
    levels = 128 + 35 * coarse / coarse.std() + 8 * fine / fine.std()
    return np.dstack([levels, levels, 0.8 * levels]).clip(0, 255).astype(np.uint8), (coarse > 0).astype(np.uint8)


def blocks(seed, horizon):
    """A noisy photo of a simple label map."""
    labels = np.zeros((48, 64), np.uint8)
    labels[horizon:] = 1
    photo = 60 + 120 * labels[..., None] + np.random.default_rng(seed).normal(0, 12, (48, 64, 3))
    return photo.clip(0, 255).astype(np.uint8), labels


def video(seed, frames, step=2):
    photo, labels = landscape(seed, 64 + step * frames)
    return [(photo[:, step * i : step * i + 64], labels[:, step * i : step * i + 64]) for i in range(frames)]


def write(folder, scenes, name="s{}"):
    for number, scene in enumerate(scenes):
        for modality, pixels in zip(KINDS, scene, strict=True):
            save(folder / modality / f"{name.format(number)}.png", pixels)


def splits(folder):
    return {entry.name: split for split in ("train", "val", "test") for entry in read_index(folder, split)}


@pytest.fixture
def raw(tmp_path):
    for start, split in enumerate(("train", "val", "test")):
        write(tmp_path / "raw" / split, map(landscape, range(10 * start, 10 * start + 4)))
    return tmp_path / "raw"


@pytest.mark.parametrize(
    ("source", "target", "name", "size"),
    [
        ("val", "test", "copy.png", (64, 48)),
        ("train", "val", "copy.png", (64, 48)),
        ("test", "train", "copy.jpg", (64, 48)),
        ("test", "train", "copy.png", (40, 30)),
        ("val", "train", "copy.jpg", (128, 96)),
    ],
)
def test_a_copy_in_another_split_is_refused_by_name(raw, source, target, name, size):
    save(raw / target / "photo" / name, PIL.Image.open(raw / source / "photo/s1.png").resize(size), quality=85)
    with pytest.raises(UserError, match="same image") as error:
        shard(raw, raw.with_name("out"), KINDS, skip_bad_files=True)
    assert f"{source}/photo/s1.png ({source})" in str(error.value)
    assert f"{target}/photo/{name} ({target})" in str(error.value)
    assert str(error.value).count("\n") == 1


def test_a_test_map_among_the_unpaired_labels_is_refused(raw):
    save(raw / "train/unpaired/labels/x.png", PIL.Image.open(raw / "test/labels/s2.png"))
    with pytest.raises(UserError, match=r"x\.png \(train\) and .*s2\.png \(test\) are the same map"):
        shard(raw, raw.with_name("out"), KINDS)


def test_simple_maps_may_be_equal_by_chance_but_not_all_of_them(tmp_path):
    write(tmp_path / "raw/train", [blocks(0, 10), blocks(1, 20), (np.zeros((48, 64, 3), np.uint8), blocks(0, 0)[1])])
    write(tmp_path / "raw/test", [*(blocks(seed, seed) for seed in (10, 30, 31, 32)), blocks(2, 0)])
    save(tmp_path / "raw/test/photo/black.png", np.zeros((48, 64, 3), np.uint8))
    for horizon in (0, 30):
        save(tmp_path / f"raw/train/unpaired/labels/{horizon}.png", blocks(0, horizon)[1])
    assert shard(tmp_path / "raw", tmp_path / "honest", KINDS).splits["test"].groups["labels+photo"] == 5
    shutil.copytree(tmp_path / "raw/test/labels", tmp_path / "raw/train/unpaired/labels/more")
    with pytest.raises(UserError, match="same map"):
        shard(tmp_path / "raw", tmp_path / "leaky", KINDS)


def test_neighbouring_frames_in_the_users_splits_get_a_note(raw):
    assert shard(raw, raw.with_name("honest"), KINDS).notes == []
    first, second = video(99, 2, step=1)
    write(raw / "train", [first], "before")
    write(raw / "test", [second], "after")
    (note,) = shard(raw, raw.with_name("out"), KINDS).notes
    assert "before (train)" in note
    assert "after (test)" in note


def test_a_frame_in_which_one_small_thing_moved_is_no_copy(raw):
    photo = landscape(0)[0]
    photo[20:24, 30:34] = 255
    save(raw / "test/photo/later.png", photo)
    assert "later (test)" in shard(raw, raw.with_name("out"), KINDS).notes[0]


@pytest.mark.parametrize("group_by", [None, r"\w+"])
def test_our_own_hold_out_keeps_copies_together(tmp_path, group_by):
    write(tmp_path / "raw", map(landscape, range(30)), "a{}")
    write(tmp_path / "raw", map(landscape, range(30)), "b{}")
    for number in range(30):
        save(tmp_path / f"raw/photo/c{number}.jpg", landscape(number)[0], quality=85)
        save(tmp_path / f"raw/labels/c{number}.png", landscape(number)[1])
    shard(tmp_path / "raw", tmp_path / "out", KINDS, group_by=group_by)
    found = splits(tmp_path / "out")
    assert all(found[f"a{number}"] == found[f"b{number}"] == found[f"c{number}"] for number in range(30))
    assert set(found.values()) == {"train", "val", "test"}


def test_our_own_hold_out_keeps_an_unpaired_map_with_its_scene(tmp_path):
    write(tmp_path / "raw", map(landscape, range(30)))
    shutil.copytree(tmp_path / "raw/labels", tmp_path / "raw/unpaired/labels")
    shard(tmp_path / "raw", tmp_path / "out", KINDS)
    found = splits(tmp_path / "out")
    assert all(found[f"s{number}"] == found[f"unpaired/labels/s{number}"] for number in range(30))


def test_a_long_video_is_held_out_in_blocks_with_a_gap(tmp_path):
    write(tmp_path / "raw", video(0, 100))
    notes = shard(tmp_path / "raw", tmp_path / "out", KINDS).notes
    found = splits(tmp_path / "out")
    expected = 10 * ["val"] + 5 * [None] + 70 * ["train"] + 5 * [None] + 10 * ["test"]
    assert [found.get(f"s{number}") for number in range(100)] == expected
    assert "10 scenes are left out" in notes[-1]


def test_short_sequences_are_held_out_whole(tmp_path):
    for patient in range(12):
        write(tmp_path / "raw", video(patient, 10), f"patient{patient}_slice{{}}")
    shard(tmp_path / "raw", tmp_path / "out", KINDS)
    found = splits(tmp_path / "out")
    assert len(found) == 120
    assert len({(name.split("_")[0], split) for name, split in found.items()}) == 12
    assert set(found.values()) == {"train", "val", "test"}


def test_independent_images_with_numbered_names_are_not_lumped_together(tmp_path):
    write(tmp_path / "raw", map(landscape, range(100)))
    assert len(shard(tmp_path / "raw", tmp_path / "out", KINDS).notes) == 2
    assert len(splits(tmp_path / "out")) == 100


def test_a_held_out_scene_stays_so_when_the_shards_are_made_again(tmp_path):
    write(tmp_path / "raw", map(landscape, range(10)), "s{:03d}")
    shard(tmp_path / "raw", tmp_path / "10", KINDS)
    write(tmp_path / "raw", map(landscape, range(20)), "s{:03d}")
    shard(tmp_path / "raw", tmp_path / "20", KINDS, previous=tmp_path / "10")
    assert splits(tmp_path / "10").items() < splits(tmp_path / "20").items()
    shard(tmp_path / "raw", tmp_path / "again", KINDS, previous=tmp_path / "20")
    assert all(path.read_bytes() == (tmp_path / "again" / path.name).read_bytes() for path in tmp_path.glob("20/*"))
    larger = shard(tmp_path / "raw", tmp_path / "larger", KINDS, previous=tmp_path / "20", hold_out=0.3)
    assert larger == shard(tmp_path / "raw", tmp_path / "fresh", KINDS, hold_out=0.3)


def test_the_search_of_a_large_set_finds_planted_copies_and_nothing_else():
    random = np.random.default_rng(0)
    rows = random.standard_normal((6000, 256), np.float32)
    rows[-100:] = rows[:100] + 0.03 * random.standard_normal((100, 256), np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    assert set(neighbours(rows, 0.03)) == {(i, 5900 + i) for i in range(100)}
