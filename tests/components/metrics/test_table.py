"""A row in the table is all that a new metric needs."""

import base64
import json
import re
import shutil

import numpy as np
import PIL.Image
import pytest
import torch

from fewpair.components.data.shards import Manifest
from fewpair.components.errors import UserError
from fewpair.components.evaluation.judge import Judge
from fewpair.components.evaluation.scoring import Scorer
from fewpair.components.metrics.metric import ByJudge, Metric, PerImage, Pooled
from fewpair.components.metrics.table import IMAGE, LABELS, METRICS, find_metric, lower_is_better
from fewpair.components.modalities import Depth, Labels
from fewpair.components.stored import write_json
from fewpair.components.training.validation import Validation
from fewpair.pipelines.runs.history import write_history
from fewpair.pipelines.runs.training_run import HISTORY, MODEL, RECORD
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.evaluate import run_evaluate
from fewpair.pipelines.stages.report.page import run_report
from tests.pipelines.support import make_workspace
from tests.support import TINY, tiny_model, tiny_training


def error_rate(counts):
    return 1 - counts.correct.sum() / counts.true.sum()


def close_share(modality, prediction, truth, weights):
    """The share of values that are within a quarter of the range of their truth."""
    close = ((prediction - truth).abs() < 0.5).float().mean(1, keepdim=True)
    return (close * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3))


# Each points the other way from its kind's headline.
NEW = {
    "photo_to_labels": Metric(
        "error_rate", "Error rate", "lower", LABELS, Pooled(error_rate), curve=True, printed=True
    ),
    "labels_to_photo": Metric(
        "close", "Close", "higher", IMAGE, PerImage(lambda _: close_share), curve=True, printed=True
    ),
}
BEST = {"error_rate": min, "close": max}


@pytest.fixture
def new_rows():
    METRICS.extend(NEW.values())
    yield
    del METRICS[-len(NEW) :]


def directly(translator, folder, route):
    """The new metric of a route, from the files that `translate` gives."""
    each = []
    for path in sorted((folder / "photo").iterdir()):
        photo, labels = (np.array(PIL.Image.open(folder / kind / path.name)) for kind in ("photo", "labels"))
        if route == "photo_to_labels":
            each.append((translator.translate(photo, "photo") != labels)[labels != 255])
        else:
            each.append(np.abs(translator.translate(labels, "labels") - photo.astype(int)).ravel() < 255 / 4)
    return np.concatenate(each).mean()


def write_results(workspace, name, training, history):
    """Leave what the `train` stage does, whose Ray workers would not see this process's new rows."""
    folder = workspace.results / name
    (folder / MODEL).mkdir(parents=True)
    training.best.save(folder / MODEL)
    write_history(folder / HISTORY, history)
    record = training.summary() | {"pairs": 12, "unpaired": 0, "seconds": 1, "fingerprint": name}
    record |= {"settings": training.model.config.model_dump(mode="json")}
    write_json(folder / RECORD, record | {"data_hash": Manifest.load(workspace.shards).data_hash})


@pytest.mark.slow
@pytest.mark.usefixtures("new_rows")
def test_a_new_row_selects_weights_and_is_evaluated_and_reported(streets, shards, tmp_path, capsys):
    runs = {metric.name: {**TINY, "model": "hybrid"} for metric in NEW.values()}
    workspace = Workspace(make_workspace(tmp_path, streets, runs))
    shutil.copytree(shards, workspace.shards, dirs_exist_ok=True)
    workspace.judge.mkdir(parents=True)
    Judge(Manifest.load(shards).data_hash, {}, {}).save(workspace.judge)

    test_scores = {route: [] for route in NEW}
    for seed, (selected_route, selected) in enumerate(NEW.items()):
        training = tiny_training(shards, select=selected.name, seed=seed, validations=4, lr=0.02)
        history = [(report.step, report.metrics) for report in training.run()]
        key = f"{selected_route}/{selected.name}"
        curve = [logged[f"val/{key}"] for _, logged in history]
        assert len(set(curve)) > 1
        assert (training.summary()["select"], training.summary()["best_score"]) == (key, BEST[selected.name](curve))

        write_results(workspace, selected.name, training, history)
        run_evaluate(workspace, selected.name)
        written = json.loads((workspace.results / selected.name / "metrics.json").read_text())
        printed = capsys.readouterr()
        for route, metric in NEW.items():
            score = written[route][metric.name]
            assert score == pytest.approx(directly(training.best, streets / "test", route))
            assert f"{metric.name} {score:.3f}" in " ".join((printed.out + printed.err).split())
            test_scores[route].append(score)

    run_report(workspace)
    page = workspace.report.read_text()
    plots = [base64.b64decode(plot).decode() for plot in re.findall(r"svg\+xml;base64,([^\"]+)", page)]
    for (route, metric), arrow in zip(NEW.items(), "↓↑", strict=True):
        section = page.partition(f'<section id="{route}">')[2].partition("</section>")[0]
        assert f"<th>{metric.title} {arrow}</th>" in section
        best_in_last_column = re.findall(r'class="best">([^<]+)</td>\s*</tr>', section)
        assert best_in_last_column == [f"{BEST[metric.name](test_scores[route]):.3f}"]
        assert f", by {metric.title}" in page
        assert any(f"{metric.title} on val" in plot for plot in plots)


@pytest.mark.parametrize("name", ["error_rate", "photo_to_labels/error_rate", ""])
def test_an_unlisted_metric_has_no_direction(name):
    with pytest.raises(UserError, match="unknown metric"):
        lower_is_better(name)


@pytest.mark.parametrize("name", ["error_rate", "iou", "fid", "rel"])
def test_select_takes_only_what_validation_can_compute_for_the_run(shards, name):
    with pytest.raises(UserError, match="select: unknown metric"):
        Validation(tiny_model(shards, select=name), shards)


def test_the_rows_are_consistent():
    assert len({metric.name for metric in METRICS}) == len(METRICS)
    lower = {metric.name for metric in METRICS if lower_is_better(f"a_to_b/{metric.name}")}
    assert lower >= {"l1", "lpips", "fid", "kid", "swd", "rel", "log10", "rms"}
    assert not lower & {"miou", "pixel_accuracy", "class_accuracy", "psnr", "ssim", "delta1", "agreement"}
    for metric in METRICS:
        assert metric.better in ("higher", "lower")
        if isinstance(metric.method, ByJudge):
            assert find_metric(metric.method.label_metric).better == metric.better


@pytest.mark.parametrize(
    ("modality", "unknown"), [(Labels(classes={0: "a", 1: "b"}, colours=(1, 2)), -1), (Depth(near=1, far=9), 0)]
)
def test_a_per_image_metric_gives_unknown_pixels_no_weight(modality, unknown):
    truth = torch.ones(1, 1, 4, 40)
    truth[..., 20:] = unknown
    scorer = Scorer(modality, {"on_unknown": lambda _, prediction, truth, weights: weights[..., 20:].sum((1, 2, 3))})
    scorer.add(torch.ones_like(truth), truth, [0])
    assert scorer.scores()["on_unknown"] == 0
