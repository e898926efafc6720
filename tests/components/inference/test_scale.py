"""Large images: which way they go, and in how much memory."""

import base64
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
import torch

from fewpair import Translator
from fewpair.components.data.demo.render import render
from fewpair.components.errors import UserError
from fewpair.components.inference import resizing
from fewpair.components.inference.nodata import with_gaps
from fewpair.components.modalities import Image, Labels
from fewpair.components.modalities.files import Picture
from fewpair.pipelines.commands.translate import Options, run_translate
from fewpair.pipelines.serving import Served
from tests.support import noise, save, save_geotiff, tiny_training

MODEL = Path(__file__).parents[2] / "stored/format2/hybrid"
"""Release 0.3.0 trained it on rendered streets of 48 × 48 pixels."""


@pytest.fixture
def translator():
    return Translator.load(MODEL, "cpu")


@pytest.fixture(scope="module")
def street():
    """The photo and the labels of one street, rendered with 25 times the pixels of a training file."""
    return render((9, 0), (240, 240))[:2]


@pytest.fixture(scope="module")
def mosaic():
    """The photos and the labels of 25 streets at the training scale."""
    scenes = [[render((9, 5 * row + column), (48, 48)) for column in range(5)] for row in range(5)]
    return [np.vstack([np.hstack([scene[part] for scene in row]) for row in scenes]) for part in (0, 1)]


@pytest.mark.parametrize(("case", "right", "wrong"), [("street", "whole", "tiles"), ("mosaic", "tiles", "whole")])
def test_the_default_is_the_way_that_scores_better(translator, request, case, right, wrong):
    photo, labels = request.getfixturevalue(case)
    default = translator.translate(photo, "photo")
    assert np.array_equal(default, translator.translate(photo, "photo", **{right: True}))
    other = translator.translate(photo, "photo", **{wrong: True})
    assert (default == labels).mean() > (other == labels).mean() + 0.05


def test_a_georeferenced_image_is_never_shrunk_by_default(translator, street, tmp_path):
    save_geotiff(tmp_path / "survey.tif", street[0], 0)
    assert translator.needs_tiles(tmp_path / "survey.tif", translator.route("photo"))


@pytest.fixture
def from_above(translator):
    """A network that sees one pixel at a time knows no top or bottom, like one that learnt from aerial views."""
    translator.networks["photo_to_labels"].body = torch.nn.Conv2d(3, 8, 1)
    translator.description.routes.pop()
    return translator


def test_large_regions_alone_are_no_reason_to_shrink(from_above, street):
    with pytest.raises(UserError, match=r"--whole .* --tiles"):
        from_above.translate(street[0], "photo")
    assert from_above.needs_tiles(street[0].repeat(3, axis=1), from_above.route("photo"))


def as_jpeg(pixels):
    PIL.Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=90)
    return np.asarray(PIL.Image.open(buffer))


@pytest.mark.parametrize("side", [120, 288, 720])
def test_an_enlarged_texture_is_shrunk(from_above, side):
    enlarged = np.asarray(PIL.Image.fromarray(noise(0, (48, 48, 3))).resize((side, side), PIL.Image.Resampling.BICUBIC))
    assert not from_above.needs_tiles(enlarged, from_above.route("photo"))


@pytest.mark.parametrize("change", [np.asarray, as_jpeg, lambda pixels: pixels.repeat(3, 0).repeat(3, 1)])
def test_a_sharp_image_of_the_training_shape_is_refused(from_above, street, change):
    """It may be a finer view or a wider one. JPEG blocks and repeated pixels are no seams."""
    with pytest.raises(UserError, match="scale is unclear"):
        from_above.needs_tiles(change(street[0]), from_above.route("photo"))


@pytest.mark.parametrize("size", [(240, 240), (96, 144), (48, 240)])
def test_a_mosaic_is_known_by_its_seams(size):
    rng = np.random.default_rng(0)
    cells = rng.integers(0, 200, (size[0] // 48, size[1] // 48, 3), np.uint8)
    pixels = cells.repeat(48, 0).repeat(48, 1) + rng.integers(0, 20, (*size, 3), np.uint8)
    translator = Translator.load(MODEL, "cpu")
    assert translator.needs_tiles(as_jpeg(pixels), translator.route("photo"))


def test_translate_says_which_way_it_took(street, mosaic, tmp_path, capsys):
    for name, photo in (("a", street[0]), ("b", street[0]), ("c", mosaic[0]), ("small", noise())):
        save(tmp_path / f"in/{name}.png", photo)
    run_translate(MODEL, tmp_path / "in", tmp_path / "out", Options(source="photo", device="cpu"))
    said = capsys.readouterr().out
    assert "2 shrunk whole" in said
    assert "1 tiled" in said


def test_serving_takes_the_same_way_and_can_be_told_the_other(translator, street, tmp_path):
    def row(path, **more):
        return {"image": base64.b64encode(path.read_bytes()).decode(), "source": "photo", **more}

    path = save(tmp_path / "a.png", street[0])
    save_geotiff(tmp_path / "a.tif", street[0], 0)
    answers = Served(translator).predict([row(path), row(path, tiles=True), row(tmp_path / "a.tif")])
    default, tiled, survey = (io.BytesIO(base64.b64decode(answer)) for answer in answers)
    assert np.array_equal(PIL.Image.open(default), translator.translate(path, "photo", whole=True))
    assert np.array_equal(PIL.Image.open(tiled), translator.translate(path, "photo", tiles=True))
    with tifffile.TiffFile(survey) as file:
        assert file.geotiff_metadata["ModelTiepoint"][3] == 4e5


@pytest.mark.parametrize("seed", range(20))
def test_strips_add_up_to_the_resized_output(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(resizing, "STRIP_VALUES", int(rng.integers(1, 2000)))
    encoded = torch.from_numpy(rng.random((1, 3, *rng.integers(2, 40, 2)), np.float32))
    size = tuple(rng.integers(2, 90, 2).tolist())
    strips = list(resizing.resized_in_strips(encoded, size))
    torch.testing.assert_close(torch.cat(strips, 2), resizing.resized(encoded, size))


@pytest.mark.parametrize("colour", [False, True])
def test_a_whole_image_is_decoded_in_strips_with_the_same_result(translator, street, monkeypatch, colour):
    route, decode, sizes = translator.route("photo"), Labels.decode, []
    at_once = translator.picture(street[0], route, whole=True, colour=colour).pixels
    monkeypatch.setattr(resizing, "STRIP_VALUES", 20_000)
    monkeypatch.setattr(Labels, "decode", lambda self, encoded: sizes.append(encoded.numel()) or decode(self, encoded))
    assert (translator.picture(street[0], route, whole=True, colour=colour).pixels == at_once).mean() > 0.9999
    assert max(sizes) <= 20_000


def test_threads_do_not_share_the_statistics_of_their_tiles(translator, mosaic):
    photos = [mosaic[0] // divisor for divisor in (1, 2, 4, 8)]
    alone = [translator.translate(photo, "photo", tiles=True) for photo in photos]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda photo: translator.translate(photo, "photo", tiles=True), photos * 3))
    assert (np.array(together) == np.array(alone * 3)).mean() > 0.999


@pytest.mark.parametrize("name", ["tandem", "hybrid", "pix2pix"])
def test_a_seed_that_would_change_nothing_is_refused(shards, name):
    """This pix2pix has dropout layers, all at a rate of 0."""
    with pytest.raises(UserError, match="seed would change nothing"):
        tiny_training(shards, name).best.translate(noise(), "photo", seed=1)


@pytest.mark.parametrize(
    ("target", "pixels"),
    [
        (Image(channels=1, dtype="uint16", low=(0,), high=(9,)), np.zeros((1, 2, 1), np.uint16)),
        (Image(channels=1, dtype="float32", low=(0,), high=(9,)), np.zeros((1, 2, 1), np.float32)),
        (Labels(classes={0: "a", 255: "b"}, colours=(0, 255), saved_as="colours"), np.zeros((1, 2, 3), np.uint8)),
    ],
)
def test_an_output_has_gaps_where_its_input_has_and_nowhere_else(target, pixels):
    missing = np.array([True, False]).reshape(1, 2, 1)
    result = with_gaps(Picture(pixels), missing, target)
    assert np.array_equal(result.missing(), missing)
    assert result.pixels.dtype == pixels.dtype
