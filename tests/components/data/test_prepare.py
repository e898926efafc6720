import io
import json
import shutil

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
import webdataset
from hypothesis import given, settings
from hypothesis import strategies as st

from fewpair.components.data import shards as shard_format
from fewpair.components.data.selection import select
from fewpair.components.data.shards import Manifest, read_index, read_member
from fewpair.components.data.store import Store
from fewpair.components.errors import UserError
from fewpair.components.metrics.table import pooled_scores
from fewpair.components.modalities.files import Picture
from fewpair.components.modalities.labels import LabelsConfig
from tests.support import noise, save, save_geotiff, shard, tiny_training

PHOTO, LABELS = {"photo": {"kind": "image"}}, {"labels": {"kind": "labels"}}
MASK = np.kron(np.array([[0, 1], [2, 3]], np.uint8), np.ones((8, 8), np.uint8))


def stored(folder, modality, index=0):
    return read_member(folder, read_index(folder, "train")[index], modality)


def prepared(tmp_path, modalities, size=16, **settings):
    return shard(tmp_path / "raw", tmp_path / "out", modalities, size=size, **settings)


def test_the_same_files_give_the_same_bytes(streets, shards, tmp_path):
    shard(shutil.copytree(streets, tmp_path / "copy", copy_function=shutil.copy), tmp_path / "again")
    assert {p.name: p.read_bytes() for p in shards.iterdir()} == {
        p.name: p.read_bytes() for p in (tmp_path / "again").iterdir()
    }


def test_the_manifest_counts_each_group(tmp_path):
    for name in ("1", "2", "3"):
        save(tmp_path / "raw/train/photo" / f"{name}.jpg", noise(int(name)))
    for name in ("1", "3", "4"):
        save(tmp_path / "raw/train/labels" / f"{name}.png", MASK)
    save(tmp_path / "raw/train/unpaired/photo/4.png", noise(4))
    prepared(tmp_path, PHOTO | LABELS)
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["format"] == 1
    assert manifest["splits"]["train"]["groups"] == {"labels": 1, "labels+photo": 2, "photo": 2}


def test_webdataset_reads_what_the_index_points_at(tmp_path):
    writer = shard_format.SplitWriter(tmp_path, "train", shard_bytes=8000)
    for number in range(5):
        writer.add(f"scan.{number}", {"photo": shard_format.encode(noise(number))})
    names = list(writer.finish().shards)
    samples = list(webdataset.WebDataset([str(tmp_path / name) for name in names], shardshuffle=False))
    assert len(names) > 1
    assert [json.loads(sample["json"])["name"] for sample in samples] == [f"scan.{n}" for n in range(5)]
    for number, sample in enumerate(samples):
        assert np.array_equal(np.load(io.BytesIO(sample["photo.npy"])), noise(number))
        assert np.array_equal(stored(tmp_path, "photo", number), noise(number))


@pytest.mark.parametrize(
    ("name", "dtype", "channels"),
    [
        ("a.png", "uint16", 1),
        ("a.png", "uint16", 3),
        ("a.tif", "float32", 1),
        ("a.tif", "uint16", 5),
        ("a.tif", "uint8", 4),
    ],
)
def test_images_keep_every_level_and_channel(tmp_path, name, dtype, channels):
    pixels = (np.random.default_rng(0).random((16, 16, channels)) * (255 if dtype == "uint8" else 4095)).astype(dtype)
    path = tmp_path / "raw/photo" / name
    path.parent.mkdir(parents=True)
    if name.endswith(".png"):
        path.write_bytes(imagecodecs.png_encode(pixels))
    else:
        tifffile.imwrite(path, pixels.transpose(2, 0, 1).squeeze(), photometric="minisblack")
    fitted = prepared(tmp_path, PHOTO).modalities["photo"]
    assert np.array_equal(stored(tmp_path / "out", "photo"), pixels)
    assert (fitted.dtype, fitted.channels) == (dtype, channels)
    assert fitted.high == ((255,) * 4 if dtype == "uint8" else tuple(pixels.max((0, 1))))


def test_ranges_come_from_the_training_split_alone(tmp_path):
    save(tmp_path / "raw/train/photo/a.png", MASK.astype(np.uint16) * 100)
    save(tmp_path / "raw/test/photo/b.png", MASK.astype(np.uint16) * 900)
    assert prepared(tmp_path, PHOTO).modalities["photo"].high == (300,)


def test_photos_of_any_mode_share_one_set_of_channels(tmp_path):
    for mode, suffix in (
        ("L", "png"),
        ("LA", "png"),
        ("P", "png"),
        ("RGBA", "png"),
        ("CMYK", "jpg"),
        ("RGB", "bmp"),
        ("RGBX", "webp"),
    ):
        save(tmp_path / f"raw/photo/{mode}.{suffix}", PIL.Image.new("RGB", (16, 16), (102, 102, 102)).convert(mode))
    prepared(tmp_path, PHOTO)
    values = Store(tmp_path / "out", "train").stack(range(7), "photo")
    assert values.shape == (7, 3, 16, 16)
    assert (values.float() - 102).abs().max() <= 2


def test_exif_rotation_is_applied(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "raw/photo/a.jpg", np.rot90(MASK * 80), exif=exif, quality=100)
    prepared(tmp_path, PHOTO)
    assert np.abs(stored(tmp_path / "out", "photo")[..., 0].astype(int) - MASK * 80).max() <= 2


@pytest.mark.parametrize("size", [7, 37])
def test_labels_and_depth_are_never_blended(tmp_path, size):
    save(tmp_path / "raw/labels/a.png", MASK * 50)
    save(tmp_path / "raw/depth/a.png", MASK.astype(np.uint16) * 9000)
    prepared(tmp_path, LABELS | {"depth": {"kind": "depth"}}, size)
    assert np.unique(stored(tmp_path / "out", "labels")).tolist() == [0, 50, 100, 150]
    assert np.unique(stored(tmp_path / "out", "depth")).tolist() == [0, 9000, 18000, 27000]


COLOURS = np.array([(0, 0, 0), (0, 0, 142), (128, 64, 128), (220, 20, 60)], np.uint8)


def with_palette(indices, colours=COLOURS):
    image = PIL.Image.fromarray(indices)
    image.putpalette(colours.tobytes())
    return image


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    codes=st.lists(st.integers(0, 65535), min_size=4, max_size=4, unique=True),
    encoding=st.sampled_from(["onehot", "palette"]),
)
def test_any_ids_come_back_as_they_were(codes, encoding):
    picture, config = Picture(np.array(codes, np.uint16)[MASK][..., None]), LabelsConfig()
    labels = config.fit({"a": config.measure(picture.pixels, picture)}, {}).encoded_as(encoding)
    values = labels.decode(labels.encode(labels.to_values(picture.pixels)[None]))
    assert np.array_equal(labels.to_picture(values[0]).pixels, picture.pixels)


@pytest.mark.parametrize("saved", [(MASK > 1) * np.uint8(255), MASK > 1])
def test_a_mask_has_two_classes(tmp_path, saved):
    save(tmp_path / "raw/labels/a.png", saved)
    prepared(tmp_path, LABELS)
    assert np.array_equal(Store(tmp_path / "out", "train").stack([0], "labels")[0, 0], MASK > 1)


@pytest.mark.parametrize("saved", [MASK, MASK.astype(np.uint16) * 1000, COLOURS[MASK], with_palette(MASK)])
def test_labels_give_the_same_classes_however_saved_and_are_written_back_so(tmp_path, saved):
    save(tmp_path / "raw/labels/a.png", saved)
    modality = prepared(tmp_path, LABELS).modalities["labels"]
    values = Store(tmp_path / "out", "train").stack([0], "labels")[0]
    assert np.array_equal(values[0], MASK)
    assert np.array_equal(modality.to_picture(values).pixels.squeeze(), np.asarray(saved))


def test_a_grey_file_among_colour_labels_holds_colours(tmp_path):
    save(tmp_path / "raw/labels/a.png", COLOURS[MASK])
    save(tmp_path / "raw/labels/b.png", COLOURS[0 * MASK])
    prepared(tmp_path, {"labels": {"kind": "labels", "ignore": "#000000"}})
    assert Store(tmp_path / "out", "train").stack([1], "labels").unique().tolist() == [-1]


def test_more_than_256_classes(tmp_path):
    ids = np.arange(400, dtype=np.uint16).reshape(20, 20)
    save(tmp_path / "raw/labels/a.png", ids)
    assert prepared(tmp_path, LABELS, 20).modalities["labels"].encoded_channels == 400
    assert np.array_equal(Store(tmp_path / "out", "train").stack([0], "labels")[0, 0], ids)


def test_every_unusable_file_is_listed_at_once(tmp_path):
    whole = save(tmp_path / "raw/train/photo/fine.png", noise())
    (whole.parent / "cut.png").write_bytes(whole.read_bytes()[:300])
    (whole.parent / "empty.png").touch()
    save(tmp_path / "raw/train/labels/lossy.jpg", MASK)
    save(tmp_path / "raw/train/labels/fine.png", MASK[:8])
    with pytest.raises(UserError, match=r"(?s)cut\.png.*empty\.png.*fine\.png.*aspect ratio.*lossy\.jpg is a JPEG"):
        prepared(tmp_path, PHOTO | LABELS)


@pytest.mark.parametrize(
    ("files", "modalities", "message"),
    [
        ({"labels/a.png": MASK}, {"labels": {"kind": "labels", "classes": ["x", "y", "z"]}}, r"a\.png holds 3"),
        (
            {"labels/a.png": with_palette(MASK), "labels/b.png": with_palette(MASK, COLOURS[::-1])},
            LABELS,
            "one palette",
        ),
        ({"photo/a.png": noise(), "photo/b.png": MASK.astype(np.uint16)}, PHOTO, "bit depth"),
        ({"photo/a.png": noise(), "photo/A.jpg": noise()}, PHOTO, r"A\.jpg and .*a\.png"),
        ({"train/photo/a.png": noise(0, (64, 64, 3)), "test/photo/b.png": noise(0, (64, 64, 3))}, PHOTO, "same image"),
        ({"photo/a.png": noise()}, PHOTO | LABELS, "folder called 'labels'"),
        ({"depth/a.png": noise()}, {"depth": {"kind": "depth"}}, "colour picture"),
    ],
)
def test_doubtful_data_is_refused_with_its_cause(tmp_path, files, modalities, message):
    for name, pixels in files.items():
        save(tmp_path / "raw" / name, pixels)
    with pytest.raises(UserError, match=message):
        prepared(tmp_path, modalities, 64)


def test_a_damaged_shard_is_noticed(shards, tmp_path):
    copy = shutil.copytree(shards, tmp_path / "copy")
    archive = copy / "train-00000.tar"
    archive.write_bytes(archive.read_bytes()[:-30000])
    with pytest.raises(UserError, match="damaged"):
        Store(copy, "train").stack(range(12), "photo")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(UserError, match="upgrade fewpair"):
        Manifest.load(tmp_path)


def test_bad_files_are_skipped_on_request_and_named(tmp_path):
    save(tmp_path / "raw/photo/fine.png", noise())
    (tmp_path / "raw/photo/empty.png").touch()
    manifest = prepared(tmp_path, PHOTO, skip_bad_files=True)
    assert manifest.splits["train"].groups == {"photo": 1}
    assert "empty.png" in manifest.notes[-1]


def test_an_image_past_the_limit_is_refused_by_its_header(tmp_path):
    (tmp_path / "raw/photo").mkdir(parents=True)
    (tmp_path / "raw/photo/huge.pgm").write_bytes(b"P5 20000 20000 255 ")
    with pytest.raises(UserError, match="20000×20000 pixels, and the limit is"):
        prepared(tmp_path, PHOTO)


def test_a_pair_of_two_sizes_is_stretched_alike(tmp_path):
    save(tmp_path / "raw/photo/a.png", np.kron(MASK * 80, np.ones((4, 8), np.uint8)))
    save(tmp_path / "raw/labels/a.png", np.kron(MASK, np.ones((1, 2), np.uint8)))
    assert prepared(tmp_path, PHOTO | LABELS).originals == (64, 128)
    assert np.array_equal(np.rint(stored(tmp_path / "out", "photo") / 80), stored(tmp_path / "out", "labels"))


def test_native_tiles_keep_every_pixel_and_count_as_their_scene(tmp_path):
    for seed, name in enumerate("ab"):
        save(tmp_path / f"raw/photo/{name}.png", noise(seed, (32, 40, 3)))
        save(tmp_path / f"raw/labels/{name}.png", noise(seed, (32, 40)) // 128)
    assert prepared(tmp_path, PHOTO | LABELS, "native", tile=16).size == (16, 16)
    entries = read_index(tmp_path / "out", "train")
    assert entries[5].name == "a//16,24"
    assert np.array_equal(stored(tmp_path / "out", "photo", 5), noise(0, (32, 40, 3))[16:, 24:])
    assert select(entries, ["photo", "labels"], ("b.png",), 0, "none").pairs == list(range(6, 12))
    one = select(entries, ["photo", "labels"], 1, 0, "none")
    assert (one.pair_count, len(one.pairs)) == (1, 6)
    assert Manifest.load(tmp_path / "out").splits["train"].groups == {"labels+photo": 2}
    assert select(entries, ["photo", "labels"], 1, 0, "disjoint").unpaired_count == 1


def test_nodata_is_no_level_no_class_and_no_depth(tmp_path):
    for name, dtype, nodata in (("photo", "int16", -9999), ("labels", "uint8", 255), ("depth", "uint16", 65535)):
        save_geotiff(tmp_path / "raw" / name / "a.tif", np.where(MASK, MASK.astype(int), nodata).astype(dtype), nodata)
    fitted = prepared(tmp_path, PHOTO | LABELS | {"depth": {"kind": "depth"}}).modalities
    assert (fitted["photo"].low, list(fitted["labels"].classes), fitted["depth"].far) == ((1,), [1, 2, 3], 3)


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 255), ("int16", -9999), ("float32", np.nan)])
def test_the_holes_of_an_image_count_in_no_loss_or_score_and_its_darkest_pixels_do(tmp_path, dtype, nodata):
    pixels = np.tile(np.repeat([nodata, 0, 100, 100], 8), (32, 1)).astype(dtype)
    save_geotiff(tmp_path / "raw/photo/a.tif", pixels, nodata)
    save_geotiff(tmp_path / "raw/photo/b.tif", np.full_like(pixels, nodata), nodata)
    kind = prepared(tmp_path, PHOTO, 16).modalities["photo"]
    truth = Store(tmp_path / "out", "train").stack([0, 1], "photo")
    assert truth.isnan().sum((1, 2, 3)).tolist() == [16 * 4, 16 * 16]
    assert truth[0, 0, 0, 4:6].tolist() == [0, 0]
    for columns, counts in ((slice(0, 4), False), (slice(4, 6), True)):
        wrong = truth.nan_to_num()
        wrong[..., columns] = 50
        assert bool(kind.distance(kind.encode(wrong), kind.encode(truth)) > 0) == counts
        assert (pooled_scores(kind, kind.scene_sums(wrong, truth).sum(0))["l1"] > 0) == counts


@pytest.mark.parametrize("model", ["tandem", "hybrid", "multimodal"])
@pytest.mark.parametrize("modalities", [["photo", "labels"], ["depth", "photo"]])
def test_blank_images_and_unknown_depths_give_finite_losses(tmp_path, model, modalities):
    depth = np.array([0, np.nan, np.inf, 2], np.float32)
    for name, pixels in (("a", MASK), ("b", 0 * MASK)):
        save_geotiff(tmp_path / f"raw/photo/{name}.tif", pixels, 1)
        save(tmp_path / f"raw/labels/{name}.png", pixels)
        save(tmp_path / f"raw/depth/{name}.tif", depth[pixels])
    prepared(tmp_path, PHOTO | {"labels": {"kind": "labels", "ignore": 0}, "depth": {"kind": "depth"}})
    reports = list(tiny_training(tmp_path / "out", model, modalities=modalities).run())
    assert np.isfinite([value for report in reports for value in report.metrics.values()]).all()
