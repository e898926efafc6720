"""The sweep's decisions, with trials trained in this process."""

import shutil

import pytest

from fewpair.components.errors import UserError
from fewpair.components.training.meter import Diverged
from fewpair.pipelines.cluster.placement import Node, Placement, place, place_trials
from fewpair.pipelines.params import Compute
from fewpair.pipelines.planning import Site
from fewpair.pipelines.report.sweep import finding
from fewpair.pipelines.storage import Storage
from fewpair.pipelines.sweep.halving import Halving
from fewpair.pipelines.sweep.results import as_text
from fewpair.pipelines.sweep.search import Search
from fewpair.pipelines.work import Event
from fewpair.pipelines.workspace import Workspace
from tests.pipelines.support import make_workspace
from tests.support import CPU, TINY


@pytest.fixture
def search(streets, shards, tmp_path):
    def make(**sweep):
        runs = {name: {**TINY, "model": name, "steps": 2} for name in ("hybrid", "pix2pix", "cyclegan")}
        workspace = Workspace(make_workspace(tmp_path, streets, runs, sweep={"run": "pix2pix", **sweep}))
        shutil.copytree(shards, workspace.shards, dirs_exist_ok=True)
        return Search(workspace.params.sweep, Site.of(workspace))

    return make


def play(search, count=1000, stopped=lambda trial: False):
    played = []
    while len(played) < count and (trial := search.take()):
        played.append(trial)
        try:
            if not stopped(trial):
                trial.work.run(CPU, lambda event: None)
        except Diverged as error:
            search.end(trial, str(error))
        else:
            search.end(trial)
    return played


def test_each_model_gets_the_pair_counts_and_lambdas_that_it_has(search):
    made = search(
        run=["hybrid", "pix2pix", "cyclegan"], pairs=[0, 3, "all", 12], lambdas={"cycle": [1, 2]}, seeds=[0, 1]
    )
    assert [group.name for group in made.groups] == [
        "hybrid-0",
        "hybrid-3",
        "hybrid-12",
        "pix2pix-3",
        "pix2pix-12",
        "cyclegan-0",
    ]
    assert made.size == 2 * (3 * 2 + 2 + 2)
    assert [(t.work.config.seed, t.work.config.pair_seed) for t in made.groups[1].candidates[0]] == [(0, 0), (1, 1)]


def test_an_identity_of_zero_does_not_change_the_encoding(search):
    assert search(run="hybrid", lambdas={"identity": [0, 5]}).take().work.config.encoding == "palette"


def test_a_range_is_searched_and_carried_on_with_no_trial_repeated(search):
    settings = {"lambdas": {"paired": {"low": 1, "high": 100, "log": True}, "adversarial": [0, 1]}, "trials": 6}
    first = play(search(**settings), count=2)
    again = search(**settings)
    rest = play(again)
    assert again.done
    assert len(rest) == 4
    assert [trial.lambdas for trial in again.trials] == [trial.lambdas for trial in first + rest]
    assert all(1 <= trial.lambdas["paired"] <= 100 for trial in again.trials)
    assert again.groups[0].winners[0].score == max(trial.score for trial in again.trials)
    assert search(**settings).done


def test_a_diverged_setting_never_wins_and_is_not_tried_again(search):
    made = search(lambdas={"paired": [1e39, 1]})
    assert [trial.state for trial in play(made)] == ["failed", "finished"]
    assert made.groups[0].winners[0].lambdas == {"paired": 1}
    assert search(lambdas={"paired": [1e39, 1]}).done


def test_the_winners_stopped_seeds_are_run_in_full(search):
    made = search(lambdas={"paired": [1, 2]}, seeds=[0, 1])
    played = play(made, stopped=lambda t: t.halving is not None and (t.lambdas["paired"], t.work.config.seed) != (2, 0))
    assert len(played) == 5
    assert [(trial.lambdas["paired"], trial.work.config.seed) for trial in made.groups[0].winners] == [(2, 0), (2, 1)]


def test_halving_compares_within_one_run_and_pair_count(search):
    made = search(run=["hybrid", "pix2pix"], pairs=[2, 4], lambdas={"paired": [1, 2]})
    keys = [made.take().halving.key for _ in range(8)]
    assert sorted(keys.count(key) for key in set(keys)) == [2, 2, 2, 2]


@pytest.mark.parametrize(("metric", "expected"), [("a/miou", [False, True, False]), ("a/rel", [False, False, True])])
def test_halving_stops_the_worse_half_at_a_rung_and_nowhere_else(tmp_path, metric, expected):
    def hopeless(trial, step, score):
        return Halving(Storage(str(tmp_path)), "g", trial, metric).is_hopeless(
            Event(step, 100, {f"val/{metric}": score}, {})
        )

    assert [hopeless(trial, 30, score) for trial, score in (("a", 0.5), ("b", 0.4), ("c", 0.6))] == expected
    assert not any(hopeless("b", step, score) for step in (10, 40, 100) for score in (0.0, 1.0))


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"pairs": [99]}, "99 were asked for"),
        ({"lambdas": {"paired": [1, 2]}, "settings": {"select": "last"}}, "takes validation pairs"),
        ({"lambdas": {"paired": list(range(200)), "adversarial": list(range(200))}}, "40000 trials"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused(search, sweep, message):
    with pytest.raises(UserError, match=message):
        search(**sweep)


def test_placement():
    gpus, cpus = [Node(32, 4), Node(32, 2)], [Node(16, 0)]
    assert place(Compute(), 8, gpus) == Placement(workers=4, cpus=4, gpu=True)
    assert place(Compute(), 2, cpus) == Placement(workers=1, cpus=16, gpu=False)
    assert place_trials(Compute(), [2], 20, gpus) == (Placement(1, 4, True), 6)
    assert place_trials(Compute(workers=2), [2], 20, gpus) == (Placement(2, 4, True), 3)
    assert place_trials(Compute(), [2], 3, cpus) == (Placement(1, 5, False), 3)
    with pytest.raises(UserError, match=r"workers is 8, .* 64 CPUs and 6 GPUs"):
        place_trials(Compute(workers=8), [8], 20, gpus)
    with pytest.raises(UserError, match="3 cannot be split evenly over 2"):
        place(Compute(workers=2), 3, cpus)


@pytest.mark.parametrize(
    ("line", "metric", "scenes", "sentence"),
    [
        (
            {10: [0.3, 0.32], 30: [0.46, 0.48], 367: [0.49, 0.51]},
            "miou",
            99,
            "30 pairs give 94% of the score of all 367.",
        ),
        (
            {10: [0.3, 0.32], 30: [0.40, 0.52], 99: [0.49, 0.51]},
            "miou",
            99,
            "More pairs still help: 30 pairs give 92% of the score of 99.",
        ),
        (
            {10: [0.4, 0.4], 30: [0.21, 0.21], 367: [0.2, 0.2]},
            "rel",
            99,
            "30 pairs give 1.05 times the error of all 367.",
        ),
        ({10: [0.3, 0.5], 367: [0.45, 0.5]}, "miou", 99, "gains nothing beyond the spread"),
        ({10: [0.3], 367: [0.5]}, "miou", 99, "One seed cannot show"),
        ({10: [0.3, 0.3], 367: [0.5, 0.5]}, "miou", 4, "4 test scenes are too few"),
    ],
)
def test_the_report_claims_only_what_the_evidence_carries(line, metric, scenes, sentence):
    assert sentence in finding(line, metric, scenes, total=367)


def test_text_stays_text_in_a_spreadsheet():
    assert [as_text(cell) for cell in ("=1+1", "\t@x", "plain", -0.5)] == ["'=1+1", "'\t@x", "plain", -0.5]
