"""What the report says, from scripted results."""

import base64
import json
import re
import shutil

import PIL.Image
import pytest

from fewpair.components.data.shards import Manifest
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.report.finding import Point, Run, finding, halfway_share
from fewpair.pipelines.stages.report.page import run_report
from fewpair.pipelines.stages.report.titles import route_title
from tests.pipelines.support import make_workspace
from tests.support import TINY

DEMO = {30: [0.53, 0.55], 300: [0.56, 0.58]}


def say(line, metric="miou", runs=(), **changes):
    usual = {"val_pairs": 0, "steps": 400, "scenes": 99, "halfway": 0.99}
    points = [Point(training_pairs=pairs, scores=scores, **usual | changes) for pairs, scores in line.items()]
    return finding(points, metric, 300, runs)


def other(score, pairs=30, steps=1200, same_model=True):
    return [Run("long", same_model, pairs, 0, steps, score)]


@pytest.mark.parametrize(
    ("line", "options", "sentence"),
    [
        (
            {10: [0.3, 0.32], 30: [0.46, 0.48], 300: [0.49, 0.51]},
            {},
            "30 pairs give 94% of the score of all 300 pairs.",
        ),
        ({30: [0.3, 0.32], 99: [0.49, 0.51]}, {}, "More pairs still help: 30 pairs give 62% of the score of 99 pairs."),
        ({10: [0.3, 0.32], 30: [0.40, 0.52], 99: [0.49, 0.51]}, {}, "too wide to show whether 30 are enough"),
        ({10: [0.4, 0.4], 30: [0.21, 0.21], 300: [0.2, 0.2]}, {"metric": "rel"}, "30 pairs give 1.05 times the error"),
        ({10: [0.47, 0.5], 300: [0.48, 0.5]}, {}, "gains nothing beyond the spread"),
        ({10: [0.3, 0.5], 300: [0.45, 0.5]}, {}, "The spread over seeds is too wide"),
        (DEMO, {"val_pairs": 16}, "46 pairs (30 training + 16 validation) give 95% of the score of 316 pairs (all 300"),
        (DEMO, {"runs": other(0.57)}, "give 95%"),
        (DEMO, {"runs": other(0.66, pairs=400)}, "give 95%"),
        (DEMO, {"halfway": None, "runs": other(0.57, pairs=300)}, "give 95%"),
    ],
)
def test_the_report_claims_what_the_evidence_carries(line, options, sentence):
    assert sentence in say(line, **options)


@pytest.mark.parametrize("line", [DEMO, {30: [0.55, 0.57], 300: [0.56, 0.58]}])
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"runs": other(0.66)}, "long beats them all, with 0.660 from 30 pairs in 1200 steps. Raise `steps`"),
        ({"runs": other(0.66, same_model=False)}, "Sweep long"),
        ({"runs": other(0.4), "metric": "rel"}, "long beats them all"),
        ({"halfway": 0.8}, "still improving"),
        ({"halfway": None}, "nothing shows that the trials converged"),
        ({"halfway": None, "runs": other(0.5)}, "nothing shows that the trials converged"),
        ({"scenes": 4}, "takes 20 test scenes, and this route has 4"),
        ({"diverged": 1}, "some seeds diverged"),
    ],
)
def test_without_the_evidence_it_gives_the_scores_and_the_reason(line, options, reason):
    text = say(line, **options)
    assert reason in text
    assert "0.570 with 300 pairs" in text
    assert "of the score of" not in text
    assert "gains nothing" not in text


def test_one_seed_or_scores_of_zero_show_nothing():
    assert "one seed has no spread" in say({10: [0.3], 300: [0.5]})
    assert "learned nothing" in say({10: [0, 0], 300: [0, 0]})


def curve(scores, decay, key="val/a/miou"):
    return {
        "steps": 100 * len(scores),
        "decay": decay,
        "history": [(100 * i, {key: s}) for i, s in enumerate(scores, 1)],
    }


def test_a_flat_end_under_a_decaying_rate_is_not_taken_for_convergence():
    assert halfway_share(curve([0.3, 0.59, 0.6, 0.6], decay=1), "a", "miou") == 0.5
    assert halfway_share(curve([0.3, 0.59, 0.6, 0.6], decay=0), "a", "miou") > 0.98
    assert halfway_share(curve([0.4, 0.2], decay=0, key="val/a/rel"), "a", "rel") == 0.5
    assert halfway_share(curve([0.6, 0.6], decay=0.5), "a", "miou") is None


@pytest.mark.parametrize(
    ("route", "title"),
    [("a_to_b_to_c", "a_to_b → c"), ("c_to_a_to_b", "c → a_to_b"), ("noise_to_a_to_b", "noise → a_to_b")],
)
def test_a_routes_title_keeps_the_modalities_names_whole(route, title):
    assert route_title(route, ["c", "a_to_b"]) == title


ROUTE = "labels_to_photo"


def scores(lpips, marked):
    return {ROUTE: {"scenes": 50, "pairs": 50, "lpips": lpips, "fid": 99 * lpips, "lpips_trained_against": marked}}


def write_evaluation(workspace, name, metrics, data_hash):
    (folder := workspace.evaluations / name).mkdir(parents=True)
    PIL.Image.new("RGB", (8, 8)).save(folder / "sheet.png")
    kept = {ROUTE: {"select": f"{ROUTE}/lpips", "best_step": 30}, "photo_to_labels": {"select": None}}
    settings = {"model": "hybrid", "preset": "small", "modalities": ["labels", "photo"], "steps": 1000}
    record = {"data_hash": data_hash, "settings": settings, "routes": kept, "seconds": 1}
    summary = {
        "record": record | {"pairs": 30, "val_pairs": 16, "unpaired": 0},
        "metrics": metrics,
        "history": [(70, {"loss/paired": 1.0})],
        "sheets": {ROUTE: {"samples": {"file": "sheet.png", "captions": ["a"]}}},
    }
    (folder / "summary.json").write_text(json.dumps(summary))


def test_the_page_counts_every_pair_and_marks_what_a_model_trained_against(streets, shards, tmp_path):
    lpips = {"flattered": 0.1, "fair": 0.2, "worse": 0.3}
    workspace = Workspace(make_workspace(tmp_path, streets, {name: {**TINY, "model": "hybrid"} for name in lpips}))
    shutil.copytree(shards, workspace.shards, dirs_exist_ok=True)
    data_hash = Manifest.load(shards).data_hash
    for name, value in lpips.items():
        write_evaluation(workspace, name, scores(value, name == "flattered"), data_hash)
    usual = {"run": "flattered", "model": "hybrid", "state": "finished", "winner": True, "lambda": {}, "steps": 9}
    usual |= {"val_pairs": 16, "val_score": 0.1, "fingerprint": "", "test": scores(0.1, True)}
    sweep = {
        "data_hash": data_hash,
        "runs": {"flattered": {"uses_pairs": True, "total_pairs": 300}},
        "trials": [usual | {"pairs": pairs} for pairs in (5, 300)],
        "notes": ["λ cycle is not swept"],
    }
    workspace.sweep.mkdir()
    (workspace.sweep / "summary.json").write_text(json.dumps(sweep))
    run_report(workspace)

    page = workspace.report.read_text()
    assert '<td class="marked">0.100 †</td>' in page
    assert "† This model trained with" in page
    assert re.findall(r'class="best">([^<]+)', page) == ["0.200", "9.900"]
    assert "FID is 9.900 with 21 pairs, 9.900 with 316 pairs" in page
    assert "<td>21</td><td>5</td><td>16</td>" in page
    assert "<td>46</td><td>30</td><td>16</td><td>0</td><td>70</td>" in page
    assert "labels → photo: step 30, by LPIPS" in page
    assert "photo → labels: the last" in page
    assert "λ cycle is not swept" in page
    plot = base64.b64decode(re.search(r"svg\+xml;base64,([^\"]+)", page)[1]).decode()
    assert all(f"<!-- {text} -->" in plot for text in ("21", "316", "pairs used (training + validation)"))
