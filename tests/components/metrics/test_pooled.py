import math

import pytest
import torch

from fewpair.components.metrics.metric import Pooled
from fewpair.components.metrics.table import methods_of, pooled_scores
from fewpair.components.modalities import Depth, Image, Labels

TWO = Labels(classes={0: "a", 1: "b"}, colours=(0xFF0000, 0x00FF00))
THREE = Labels(classes={0: "a", 1: "b", 2: "c"}, colours=(0xFF0000, 0x00FF00, 0x0000FF))
DEPTH = Depth(near=0.5, far=10)


def row(values):
    return torch.tensor(values).view(1, 1, 1, -1)


def score(modality, prediction, truth):
    return pooled_scores(modality, modality.scene_sums(prediction, truth).sum(0))


# The confusion matrix [[3, 1], [2, 4]], with the truth in rows.
TRUTH, PREDICTION = [0] * 4 + [1] * 6, [0, 0, 0, 1, 0, 0, 1, 1, 1, 1]


def test_label_metrics_match_a_worked_confusion_matrix():
    scores = score(TWO, row(PREDICTION), row(TRUTH))
    assert scores["pixel_accuracy"] == pytest.approx(0.7)
    assert scores["class_accuracy"] == pytest.approx(0.70833, abs=1e-5)
    assert scores["miou"] == pytest.approx(0.53571, abs=1e-5)
    assert scores["iou"] == pytest.approx({"a": 3 / 6, "b": 4 / 7})


def test_unlabelled_pixels_and_absent_classes_change_nothing():
    assert score(THREE, row([*PREDICTION, 0, 2]), row([*TRUTH, -1, -1])) == score(TWO, row(PREDICTION), row(TRUTH))
    assert score(TWO, row([0, 1]), row([-1, -1])) == {}


@pytest.mark.parametrize(("factor", "rel"), [(1.3, 0.3), (1 / 1.3, 0.23077)])
def test_depth_metrics_match_worked_values(factor, rel):
    truth = row([1.0, 2.0, 0.0])
    scores = score(DEPTH, truth * factor + 5 * (truth == 0), truth)
    rms = abs(factor - 1) * math.sqrt(2.5)
    expected = {"rel": rel, "log10": 0.11394, "rms": rms, "delta1": 0, "delta2": 1, "delta3": 1}
    assert scores == pytest.approx(expected, abs=1e-5)


def test_depth_metrics_pool_pixels_over_scenes():
    truth = torch.tensor([[1.0, 1.0], [1.0, 0.0]]).view(2, 1, 1, 2)
    prediction = torch.tensor([[1.0, 1.0], [4.0, 9.0]]).view(2, 1, 1, 2)
    assert score(DEPTH, prediction, truth)["rms"] == pytest.approx(math.sqrt(9 / 3))


def test_image_metrics_match_worked_values():
    truth = torch.full((2, 3, 4, 4), 100.0)
    assert score(Image(), truth + 25.5, truth) == pytest.approx({"l1": 0.1, "psnr": 20}, abs=1e-4)


@pytest.mark.parametrize("modality", [TWO, DEPTH, Image(channels=1, low=(0,), high=(255,))])
def test_each_kind_gets_all_its_pooled_metrics(modality):
    assert set(score(modality, row([1, 1]), row([1, 1]))) - {"iou"} == set(methods_of(modality, Pooled))
