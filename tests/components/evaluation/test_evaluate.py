import shutil

import pytest
import torch

from fewpair.components.backbones.evaluation import Backbones
from fewpair.components.data.shards import Manifest
from fewpair.components.data.store import Store
from fewpair.components.errors import UserError
from fewpair.components.evaluation.evaluate import evaluate
from fewpair.components.evaluation.judge import Judge
from fewpair.components.evaluation.realism import Realism
from tests.support import CPU, MODALITIES, shard, tiny_training

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def backbones():
    return Backbones(CPU)


@pytest.fixture(scope="module")
def judge(shards, backbones, tmp_path_factory):
    folder = tmp_path_factory.mktemp("judge")
    Judge.fit(shards, backbones).save(folder)
    with pytest.raises(UserError, match="other data"):
        Judge.load(folder, "another hash")
    return Judge.load(folder, Manifest.load(shards).data_hash)


def test_every_route_gets_the_metrics_of_its_kind(shards, judge, backbones):
    found = evaluate(tiny_training(shards).best, shards, judge, backbones)
    labels, photo = found["photo_to_labels"].scores, found["labels_to_photo"].scores
    assert {"miou", "pixel_accuracy", "class_accuracy", "iou"} <= labels.keys()
    assert {"l1", "psnr", "ssim", "lpips", "fid", "kid", "fid_backbone", "kid_backbone"} <= photo.keys()
    assert photo["judge_miou"] < photo["judge_real_miou"]
    assert labels["scenes"] == photo["pairs"] == 4
    worst = [float(caption.split()[-1][:-1]) for caption in found["photo_to_labels"].sheets["worst"].captions]
    assert worst == sorted(worst)


def test_the_real_photos_get_the_scores_of_real_photos(shards, judge, backbones):
    store = Store(shards, "test")
    realism = Realism(judge, backbones, store.manifest, "labels", "photo", ["fid", "kid"])
    realism.add(store.stack(range(4), "photo"), store.stack(range(4), "labels"))
    scores = realism.scores()
    assert scores["judge_miou"] == scores["judge_real_miou"]
    assert scores["fid"] == pytest.approx(0, abs=1e-6)


def test_data_without_pairs_gets_the_metrics_that_need_none(streets, backbones, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(streets / split, tmp_path / "raw" / split / "unpaired")
    shard(tmp_path / "raw", tmp_path / "shards")
    training = tiny_training(tmp_path / "shards", "cyclegan")
    list(training.run())
    found = evaluate(training.best, tmp_path / "shards", Judge.fit(tmp_path / "shards", backbones), backbones)
    assert found["photo_to_labels"].scores == {"scenes": 4, "pairs": 0}
    assert {key for key, value in found["labels_to_photo"].scores.items() if isinstance(value, float)} == {"fid", "kid"}


def test_the_judge_reads_real_streets(real_data, backbones, tmp_path):
    for split, step in (("train", 6), ("val", 4)):
        for modality in ("photo", "labels"):
            (folder := tmp_path / "raw" / split.replace("val", "test") / modality).mkdir(parents=True)
            for path in sorted((real_data / "camvid" / split / modality).iterdir())[::step]:
                shutil.copy(path, folder)
    modalities = {"photo": MODALITIES["photo"], "labels": {"kind": "labels", "ignore": 11}}
    shard(tmp_path / "raw", tmp_path / "shards", modalities, size=128, hold_out=0)
    torch.manual_seed(0)
    assert Judge.fit(tmp_path / "shards", backbones).real_scores["photo/head/labels"]["miou"] > 0.45
