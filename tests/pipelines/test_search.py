"""The sweep's decisions, with trials trained in this process."""

import itertools
import json
import random
import shutil
from statistics import fmean

import pytest

from fewpair.components.errors import UserError
from fewpair.components.training.meter import Diverged
from fewpair.pipelines.ray.placement import Node, Placement, place, place_trials
from fewpair.pipelines.runs.checkpoints import Checkpoints
from fewpair.pipelines.runs.context import RunContext
from fewpair.pipelines.runs.history import Event
from fewpair.pipelines.runs.training_run import HISTORY, RECORD
from fewpair.pipelines.runs.worker import run_worker
from fewpair.pipelines.settings.params import Compute
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages import sweep_results as results
from fewpair.pipelines.stages.sweep_results import as_text
from fewpair.pipelines.sweep.curve import TO_THE_END, Curve
from fewpair.pipelines.sweep.halving import compete, rungs_of
from fewpair.pipelines.sweep.search import Search
from tests.pipelines.support import make_workspace
from tests.support import CPU, MODALITIES, SHRUNK, TINY, shard, write_streets

RUNS = {
    name: {**SHRUNK.get(name, TINY), "model": name, "steps": 2}
    for name in ("hybrid", "pix2pix", "cyclegan", "tandem", "multimodal")
}
RUNS["twin"] = RUNS["pix2pix"]
EIGHT_STEPS = {"steps": 8, "validations": 8}


@pytest.fixture
def search(streets, shards, tmp_path):
    workspace = Workspace(make_workspace(tmp_path, streets, RUNS))
    shutil.copytree(shards, workspace.shards, dirs_exist_ok=True)

    def make(storage="storage", **sweep):
        data = {"path": str(streets), "size": 32, "modalities": MODALITIES}
        sections = {"data": data, "runs": RUNS, "sweep": {"run": "pix2pix", **sweep}, "compute": {"storage": storage}}
        (tmp_path / "params.yaml").write_text(json.dumps(sections))  # It keeps the order of keys.
        workspace = Workspace(tmp_path)
        return Search(workspace.params.sweep, RunContext.of(workspace))

    return make


def attempt(search, trial, fit):
    try:
        trial.train(fit, lambda event: None)
    except Diverged as error:
        search.end(trial, str(error))
    else:
        search.end(trial)


def play(search, count=1000):
    played = []
    while len(played) < count and (trial := search.take()):
        played.append(trial)
        attempt(search, trial, lambda send: run_worker(played[-1].run, CPU, send))
    return played


def play_script(search, score, rng=None, count=1000):
    """Trials of eight steps that follow `score(lambdas, seed, step)`. With `rng`, they end in any order, and some
    train on past their pause. Returns the number of validations that the search asked for."""
    running, asked = [], 0
    for _ in range(count):
        running += iter(search.take, None)
        if not running:
            break
        trial = running.pop(rng.randrange(len(running)) if rng else 0)
        asked += min(trial.budget, 8) - len(trial.curve.points)
        last = min(trial.budget + (rng.choice([0, 1, 8]) if rng else 0), 8)
        attempt(search, trial, lambda send, trial=trial, last=last: follow(trial, score, last, send))
    return asked


def follow(trial, score, last, send):
    run, key = trial.run, f"val/{trial.curve.metric}"
    history = {step: score(trial.lambdas, run.config.seed, step) for step in range(1, last + 1)}
    for step, value in history.items():
        if value is None:
            raise Diverged.at(step, "a loss")
        send(Event(step, 8, {key: value}, {}))
    if last == 8:
        rows = [f"step,{key}", *(f"{step},{value}" for step, value in history.items())]
        run.storage.write(f"{run.key}/{HISTORY}", "\n".join(rows).encode())
        run.storage.write(f"{run.key}/{RECORD}", b"{}")


def table(search):
    winners = {trial.run.name for group in search.groups for trial in group.winners}
    return {t.run.name: (t.state, t.score, t.step, t.run.name in winners) for t in search.trials}


def crossing_curves(case):
    """Coarse, so that there are ties, and with some divergence."""

    def score(lambdas, seed, step):
        rng = random.Random(f"{case} {sorted(lambdas.items())} {seed} {step}")
        return None if rng.random() < 0.02 else rng.randrange(step + 2) / 10

    return score


@pytest.mark.parametrize("case", range(6))
def test_no_order_of_keys_values_seeds_or_endings_and_no_crash_changes_the_result(search, case):
    def outcome(rng, storage):
        def shuffled(values):
            return rng.sample(values, len(values)) if rng else values

        paired = {"low": 1, "high": 100, "log": True} if case % 2 else shuffled([1, 10, 100])
        axes = dict(shuffled([("paired", paired), ("adversarial", shuffled([0, 1]))]))
        settings = {"lambdas": axes, "seeds": shuffled([0, 1]), "trials": 7, "settings": EIGHT_STEPS}
        if rng:
            play_script(search(storage, **settings), crossing_curves(case), rng, count=rng.randrange(12))
        made = search(storage, **settings)
        play_script(made, crossing_curves(case), rng)
        assert made.done
        assert made.groups[0].winners
        assert table(search(storage, **settings)) == table(made)
        return made.fingerprint, table(made)

    assert outcome(None, "in-order") == outcome(random.Random(case), "shuffled")


@pytest.mark.parametrize("metric", ["a/miou", "a/rel"])
def test_the_winner_follows_from_the_curves_alone(metric):
    """However far each trial happens to have got, asking for what is missing leads to the same budgets and winner."""
    for case in range(300):
        rng, score = random.Random(case), crossing_curves(case)
        settings = [(("paired", value),) for value in range(rng.randint(1, 9))]

        def curve(setting, seed, steps, score=score):
            scores = [score(dict(setting), seed, step) for step in range(1, int(min(steps, 8)) + 1)]
            points = list(enumerate(itertools.takewhile(lambda own: own is not None, scores), 1))
            return Curve(metric, points, "diverged" if None in scores else "", 8 if len(points) == 8 else None)

        whole = {setting: [curve(setting, seed, 8) for seed in (0, 1)] for setting in settings}
        expected = compete(whole, [2, 4])
        known = {
            s: [curve(s, seed, rng.choice([0, 0, 3, 8])) for seed in (0, 1)]
            for s in rng.sample(settings, len(settings))
        }
        while (standings := compete(known, [2, 4])).winner is None:
            setting, seed = rng.choice(standings.contenders), rng.randrange(2)
            if not known[setting][seed].reached(standings.budgets[setting]):
                known[setting][seed] = curve(setting, seed, standings.budgets[setting])
        assert standings == expected
        sound = [setting for setting in settings if not any(seed.error for seed in whole[setting])]
        assert standings.winner in (sound or settings)
        finalists = [setting for setting in sound if standings.budgets[setting] == TO_THE_END]
        means = {setting: fmean(seed.best(TO_THE_END) for seed in whole[setting]) for setting in finalists}
        assert not sound or means[standings.winner] == (max if metric == "a/miou" else min)(means.values())


@pytest.mark.parametrize("values", [[1, 2, 3, 4, 5, 6, 7, 8], [8, 7, 6, 5, 4, 3, 2, 1]])
def test_early_stopping_halves_the_training_whether_the_best_is_listed_first_or_last(search, values):
    made = search(lambdas={"paired": values}, settings=EIGHT_STEPS)
    assert play_script(made, lambda lambdas, seed, step: lambdas["paired"] * step / 100) == 8 * 8 / 2
    assert {trial.lambdas["paired"]: (trial.state, trial.step) for trial in made.trials} == {
        **dict.fromkeys([1, 2, 3, 4], ("stopped", 2)),
        **dict.fromkeys([5, 6], ("stopped", 4)),
        **dict.fromkeys([7, 8], ("finished", 8)),
    }
    assert made.groups[0].winners[0].lambdas == {"paired": 8}


def test_rungs_are_at_distinct_validations_before_the_last():
    assert [rungs_of(count) for count in (1, 2, 3, 4, 10)] == [[], [1], [1, 2], [1, 2], [3, 5]]


def test_a_real_trial_pauses_and_goes_on_to_the_weights_of_one_that_never_paused(search, monkeypatch):
    monkeypatch.setattr(
        Checkpoints, "interrupted", lambda self: self._storage.exists(self._interrupt_key)
    )  # At every step.
    settings = {"lambdas": {"paired": [1, 100]}, "settings": {"steps": 8, "validations": 4}}
    made, unpaused = search(**settings), search("other", **settings, early_stopping=False)
    (first,) = play(made, count=1)
    assert (first.state, first.run.finished, [step for step, _ in first.curve.points]) == ("paused", False, [2])
    assert len(play(made)) == len(play(unpaused)) == 2
    (winner,), (loser,) = made.groups[0].winners, [trial for trial in made.trials if trial.state == "stopped"]
    (same,) = (trial for trial in unpaused.trials if trial.lambdas == winner.lambdas)
    assert winner.run.record()["weights_sha256"] == same.run.record()["weights_sha256"]
    assert winner.score == winner.run.record()["best_score"]
    assert loser.run.storage.files("checkpoints")
    loser.discard_checkpoint()
    assert not loser.run.storage.files("checkpoints")
    row = results.row(made.groups[0], loser, None)
    assert (row["pairs"], row["val_pairs"], row["pairs_used"], row["steps"]) == (12, 4, 16, 2)


def test_a_fault_of_the_machine_leaves_no_winner_and_is_tried_again(search):
    made = search(lambdas={"paired": [1, 2]})
    made.end(made.take(), "out of memory", permanent=False)
    play(made)
    assert made.done
    assert not made.groups[0].winners
    assert made.faults == ["pix2pix pairs=12 paired=1 seed=0: out of memory"]
    again = search(lambdas={"paired": [1, 2]})
    assert play(again)[0].lambdas == {"paired": 1}
    assert again.groups[0].winners


def test_one_more_test_scene_trains_nothing_again_and_outdates_the_test_scores(search, tmp_path):
    settings = {"lambdas": {"paired": {"low": 1, "high": 100}}, "trials": 4, "settings": EIGHT_STEPS}
    play_script(before := search(**settings), crossing_curves(0))
    shutil.rmtree(tmp_path / "data/shards")
    shard(write_streets(tmp_path / "more", counts=(12, 4, 5)), tmp_path / "data/shards")
    after = search(**settings)
    assert (after.fingerprint, table(after)) == (before.fingerprint, table(before))
    assert results.scores_key(after.groups[0].winners[0].run) != results.scores_key(before.groups[0].winners[0].run)


def test_two_runs_with_the_same_settings_train_once(search):
    made = search(run=["pix2pix", "twin"])
    assert len(play(made)) == 1
    assert all(group.winners for group in made.groups)


def test_a_lambda_is_swept_only_where_its_term_exists(search, capsys):
    made = search(run="hybrid", pairs=[0, 3, "all"], lambdas={"paired": [0, 50], "adversarial_cycle": [1, 2, 3]})
    assert {group.name: sorted(group.axes) for group in made.groups} == {
        "hybrid-0": ["adversarial_cycle"],
        "hybrid-3": ["adversarial_cycle", "paired"],
        "hybrid-12": ["paired"],
    }
    assert made.size == len(made.trials) == 3 + 6 + 2
    assert "λ paired is not swept for hybrid at 0 training pairs" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("run", "pairs", "name"),
    [("tandem", 3, "cycle"), ("tandem", "all", "consistency"), ("hybrid", 0, "paired"), ("multimodal", 3, "depth")],
)
def test_a_lambda_with_no_effect_anywhere_is_refused(search, run, pairs, name):
    with pytest.raises(UserError, match=f"sweep.lambdas.{name} has no effect"):
        search(run=run, pairs=pairs, lambdas={name: [1, 2]})


def test_a_term_that_starts_late_in_training_is_found(search):
    assert search(run="tandem", pairs=3, lambdas={"consistency": [0, 1]}, settings={"steps": 1000}).size == 2


def test_all_pairs_by_number_are_not_drawn_again_as_if_they_were_repeats(search):
    made, backwards = (search(pairs=pairs, pair_seeds=[0, 1]) for pairs in ([12, "all"], ["all", 12]))
    assert made.size == backwards.size == 1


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
    assert [(t.run.config.seed, t.run.config.pair_seed) for t in made.groups[1].trials[:2]] == [(0, 0), (1, 1)]


def test_an_identity_of_zero_does_not_change_the_encoding(search):
    assert search(run="hybrid", lambdas={"identity": [0, 5]}).take().run.config.encoding == "palette"


def test_a_range_is_searched_and_carried_on_with_no_trial_repeated(search):
    settings = {"lambdas": {"paired": {"low": 1, "high": 100, "log": True}, "adversarial": [0, 1]}, "trials": 6}
    settings["early_stopping"] = False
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
    settings = {"lambdas": {"paired": [1e12, 1]}, "settings": {"optimiser": "sgd", "lr": 1e9, "steps": 4}}
    made = search(**settings)
    assert [trial.state for trial in play(made)] == ["failed", "finished"]
    assert made.groups[0].winners[0].lambdas == {"paired": 1}
    assert search(**settings).done


def test_halving_compares_within_one_group_and_keeps_a_settings_seeds_together(search):
    made = search(pairs=[2, 4], lambdas={"paired": [1, 2]}, seeds=[0, 1], settings=EIGHT_STEPS)
    scores = {(1, 0): 0.1, (1, 1): 0.5, (2, 0): 0.9, (2, 1): 0.4}
    play_script(made, lambda lambdas, seed, step: scores[lambdas["paired"], seed])
    for group in made.groups:
        assert [(trial.lambdas["paired"], trial.run.config.seed) for trial in group.winners] == [(2, 0), (2, 1)]
        assert [trial.state for trial in group.trials] == ["stopped", "stopped", "finished", "finished"]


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


def test_text_stays_text_in_a_spreadsheet():
    assert [as_text(cell) for cell in ("=1+1", "\t@x", "plain", -0.5)] == ["'=1+1", "'\t@x", "plain", -0.5]


@pytest.mark.slow
def test_lpips_cannot_choose_the_weight_of_a_loss_on_its_own_network(search):
    sweep = {"run": "hybrid", "lambdas": {"perceptual": [0, 10]}}
    with pytest.raises(UserError, match="LPIPS cannot choose"):
        search(**sweep, settings={"select": "lpips"})
    assert search(**sweep, settings={"select": "ssim"}).size == 2
