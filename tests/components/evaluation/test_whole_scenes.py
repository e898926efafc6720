"""Scores of tiled scenes and of images with holes, against scores that are computed directly."""

from types import SimpleNamespace

import numpy as np
import PIL.Image
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchmetrics.functional.image import structural_similarity_index_measure

from fewpair.components.backbones.evaluation import Backbones
from fewpair.components.backbones.weights import DISCRIMINATOR_BACKBONE, JUDGE_BACKBONE, LPIPS_BACKBONE
from fewpair.components.data.reading import starts
from fewpair.components.data.shards import Entry
from fewpair.components.data.store import Store
from fewpair.components.evaluation import scoring
from fewpair.components.evaluation.evaluate import evaluate
from fewpair.components.evaluation.judge import Judge
from fewpair.components.evaluation.scoring import Scorer
from fewpair.components.evaluation.tiles import by_scene, disjoint, repeated_pixels, window
from fewpair.components.metrics.similarity import Lpips
from fewpair.components.metrics.table import load_comparisons
from fewpair.components.modalities import Image
from fewpair.components.training.validation import Validation
from fewpair.pipelines.stages.evaluate import describe
from tests.support import CPU, render, save, save_geotiff, shard, tiny_model, tiny_training

SIZES = {"a": (40, 70), "b": (33, 32), "c": (32, 32)}
"""Six tiles, two and one."""
KINDS = {"photo": {"kind": "image"}, "labels": {"kind": "labels"}}
NO_JUDGE = Judge("", {}, {})


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    root = tmp_path_factory.mktemp("native")
    for number, split in enumerate(("train", "val", "test")):
        for index, (name, size) in enumerate(SIZES.items()):
            photo, labels, _ = render((number, index), size)
            save(root / "raw" / split / "photo" / f"{name}.png", photo)
            save(root / "raw" / split / "labels" / f"{name}.png", labels)
    shard(root / "raw", root / "shards", KINDS, size="native", tile=32)
    return root


def unit(pixels):
    return torch.tensor(pixels).permute(2, 0, 1)[None] / 255


def direct_scores(translator, folder):
    """From the files that `translate` gives."""
    each, right, pixels = [], 0, 0
    for name in SIZES:
        photo, labels = (np.array(PIL.Image.open(folder / kind / f"{name}.png")) for kind in KINDS)
        right, pixels = right + (translator.translate(photo, "photo") == labels).sum(), pixels + labels.size
        ours, real = unit(translator.translate(labels, "labels")), unit(photo)
        psnr, ssim = -10 * (ours - real).square().mean().log10(), structural_similarity_index_measure
        each.append([(ours - real).abs().mean(), psnr, ssim(ours, real, data_range=1.0)])
    return right / pixels, dict(zip(("l1", "psnr", "ssim"), np.mean(each, 0), strict=True))


@pytest.mark.parametrize("size", [32, 16])
def test_test_scores_are_those_of_the_whole_translated_files(native, size):
    translator = tiny_training(native / "shards", size=size, select="last").best
    found = evaluate(translator, native / "shards", NO_JUDGE, Backbones(CPU), ["ssim"])
    labels, photo = found["photo_to_labels"].scores, found["labels_to_photo"].scores
    assert [labels["scenes"], labels["pairs"], photo["scenes"], photo["pairs"]] == [3] * 4
    accuracy, means = direct_scores(translator, native / "raw/test")
    assert labels["pixel_accuracy"] == pytest.approx(accuracy)
    assert {name: photo[name] for name in means} == pytest.approx(means, rel=1e-4)
    worst = found["photo_to_labels"].sheets["worst"].captions
    assert sorted(caption.split()[0].removesuffix(".png") for caption in worst) == list(SIZES)


def test_validation_scores_are_those_of_the_whole_translated_files(native):
    training = tiny_training(native / "shards", select="ssim")
    scores = training.validation.scores(training.best)
    accuracy, means = direct_scores(training.best, native / "raw/val")
    assert training.validation.pairs == 3
    assert scores["photo_to_labels/pixel_accuracy"] == pytest.approx(accuracy)
    assert {name: scores[f"labels_to_photo/{name}"] for name in means} == pytest.approx(means, rel=1e-4)
    assert Validation(tiny_model(native / "shards", val_scenes=2), native / "shards").pairs == 2


@pytest.mark.slow
def test_lpips_is_a_mean_over_whole_scenes_and_is_marked_if_trained_against(native):
    translator, lpips, each = tiny_training(native / "shards", select="last").best, Lpips(), []
    for name in SIZES:
        ours = translator.translate(native / f"raw/test/labels/{name}.png", "labels")
        real = np.array(PIL.Image.open(native / f"raw/test/photo/{name}.png"))
        each.append(lpips(2 * unit(ours) - 1, 2 * unit(real) - 1).item())
    for weights, marked in (([LPIPS_BACKBONE], True), ([JUDGE_BACKBONE, DISCRIMINATOR_BACKBONE], False)):
        found = evaluate(translator, native / "shards", NO_JUDGE, Backbones(CPU), ["lpips"], trained_against=weights)
        scores = found["labels_to_photo"].scores
        assert scores["lpips"] == pytest.approx(np.mean(each), rel=0.01)
        assert scores.get("lpips_trained_against", False) == ("trained against" in describe(scores)) == marked


@pytest.mark.slow
def test_the_judge_counts_scenes_and_each_pixel_once(native):
    backbones, test = Backbones(CPU), Store(native / "shards", "test")
    judge = Judge.fit(native / "shards", backbones)
    known, photo, right = judge.real_scores["photo/head/labels"], test.manifest.modalities["photo"], []
    for tiles, size in zip(by_scene(test, range(9)).values(), SIZES.values(), strict=True):
        correct = torch.zeros(size, dtype=torch.bool)
        for index in reversed(tiles):
            _, patches = backbones.tokens(photo.encode(test.stack([index], "photo")))
            found = judge.segment("photo", "labels", patches, test.size)
            correct[window(test, index)] = (found == test.stack([index], "labels"))[0, 0]
        right.append(correct.flatten())
    assert known["pixel_accuracy"] == pytest.approx(torch.cat(right).double().mean().item(), abs=2e-3)
    assert (known["fitted_on"], len(judge.tensors["photo/kid"])) == (3, 4)

    translator = tiny_training(native / "shards", select="last").best
    found = evaluate(translator, native / "shards", judge, backbones, ["kid"], trained_against=[JUDGE_BACKBONE])
    assert {"kid", "judge_miou"} <= found["labels_to_photo"].scores.keys()
    assert not [key for key in found["labels_to_photo"].scores if key.endswith("_trained_against")]


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.integers(1, 8), st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=3))
def test_tiles_cover_each_pixel_once_even_if_scenes_share_a_name(tile, extras):
    store, sizes = Store.__new__(Store), [(tile + rows, tile + columns) for rows, columns in extras]
    store.size = tile, tile
    store.entries = [
        Entry(f"same//{top},{left}", "", {})
        for height, width in sizes
        for top in starts(height, tile, tile)
        for left in starts(width, tile, tile)
    ]
    for tiles, size in zip(by_scene(store, range(len(store.entries))).values(), sizes, strict=True):
        counts = torch.zeros(size)
        for index, repeated in zip(tiles, repeated_pixels(store, tiles), strict=True):
            counts[window(store, index)] += ~repeated[0]
        assert (counts == 1).all()
        assert len(disjoint(store, tiles)) == (size[0] // tile) * (size[1] // tile)


def scored(kind, prediction, truth, metrics):
    scorer = Scorer(kind, load_comparisons(metrics, CPU))
    scorer.add(prediction, truth, range(len(truth)))
    return scorer.scores()


def two_streets(size):
    return [255 * unit(render((0, index), size)[0]) for index in range(2)]


@pytest.mark.parametrize(("metric", "error"), [("ssim", 1e-4), pytest.param("lpips", 0.01, marks=pytest.mark.slow)])
def test_an_image_scores_the_same_in_blocks(monkeypatch, metric, error):
    images = two_streets((48, 330))
    whole = scored(Image(), *images, [metric])
    monkeypatch.setattr(scoring, "_BLOCK", 160)
    assert scored(Image(), *images, [metric]) == pytest.approx(whole, rel=error)


@pytest.mark.parametrize(("metric", "error"), [("ssim", 0.02), pytest.param("lpips", 0.12, marks=pytest.mark.slow)])
def test_holes_do_not_count_as_perfect_pixels(metric, error):
    prediction, truth = two_streets((48, 256))
    with_holes = torch.cat([truth, truth])
    with_holes[0, ..., 128:] = with_holes[1] = torch.nan
    expected = scored(Image(), prediction[..., :128], truth[..., :128], [metric])
    found = scored(Image(holes=True), torch.cat([prediction, prediction]), with_holes, [metric])
    assert found[metric] == pytest.approx(expected[metric], abs=error * max(expected[metric], 0.5))


@pytest.mark.slow
def test_a_perfect_model_gets_the_scores_of_real_images_that_have_holes(tmp_path, monkeypatch):
    perfect = []
    for number, split in enumerate(("train", "test")):
        for index in range(3):
            photo, labels, _ = render((number, index), (32, 32))
            grey = photo.mean(2).astype(np.float32)
            perfect += [torch.tensor(grey)[None]] if split == "test" else []
            grey[:, : 8 + 4 * index] = np.nan
            save_geotiff(tmp_path / f"raw/{split}/photo/{split}{index}.tif", grey, np.nan)
            save(tmp_path / f"raw/{split}/labels/{split}{index}.png", labels)
    shards, backbones = tmp_path / "shards", Backbones(CPU)
    shard(tmp_path / "raw", shards, KINDS, hold_out=0)
    translator = tiny_training(shards, "pix2pix", modalities=["labels", "photo"]).best
    monkeypatch.setattr(translator, "predict", lambda *_: SimpleNamespace(values=torch.stack(perfect)))
    scores = evaluate(translator, shards, Judge.fit(shards, backbones), backbones, ["fid", "kid"])
    assert scores["labels_to_photo"].scores["fid"] == pytest.approx(0, abs=1e-3)
    assert scores["labels_to_photo"].scores["judge_miou"] == scores["labels_to_photo"].scores["judge_real_miou"]
