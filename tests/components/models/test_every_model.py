"""What all models share."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fewpair.components.errors import UserError
from fewpair.components.inference.sampler import Sampler
from fewpair.components.inference.translator import Translator
from fewpair.components.models.table import MODELS, resolve
from fewpair.components.training.capture import kind_of
from fewpair.components.training.loop import Training
from fewpair.components.training.setup import build_model
from tests.support import CPU, load_steps, only_known, same, tiny_model, tiny_training, weights

pytestmark = pytest.mark.parametrize("name", MODELS)


def test_a_phase_changes_its_own_networks_alone_and_all_are_trained(shards, name):
    training = tiny_training(shards, name, pairs=4)
    model, start, changes = training.model, weights(training.model), []
    last = start

    def note_changes(*_):
        nonlocal last
        now = weights(model)
        changes.append({key.partition(".")[0] for key in now if not torch.equal(now[key], last[key])})
        last = now

    for optimiser in training.step.optimisers:
        optimiser.register_step_post_hook(note_changes)
    list(training.run())
    stages = [model.needs(step).stage for step in range(model.steps)]
    assert changes == [set(p.networks) for stage in stages for p in model.phases() if stage in (p.stages or [stage])]
    assert not [key for key in start if key.endswith("weight") and torch.equal(start[key], last[key])]


def only(name, modalities):
    return modalities[-MODELS[name].schema.modality_count :]


def outputs(translator, streets):
    files = {name: streets / "test" / name / "test00.png" for name in translator.description.modalities}
    found = [translator.translate(files[r.source], r.source, r.target) for r in translator.description.routes]
    if translator.description.samplers:
        sampler = Sampler(translator)
        found += sampler.decode(sampler.noise(1)[0], files.get(sampler.condition)).values()
    return found


@pytest.mark.parametrize("modalities", [["labels", "photo"], ["photo", "depth"], ["depth", "labels"]])
def test_any_kinds_train_and_the_saved_model_gives_the_same_outputs(shards, streets, tmp_path, name, modalities):
    training = tiny_training(shards, name, modalities=only(name, modalities), pairs=4, select="last", validations=1)
    assert list(training.run())[-1].pictures
    training.best.save(tmp_path)
    expected = outputs(training.best, streets)
    assert expected
    np.testing.assert_equal(outputs(Translator.load(tmp_path, "cpu"), streets), expected)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


def test_resuming_is_exact(shards, tmp_path, name):
    dropout = {"generator": {"levels": 5}} if name == "pix2pix" else {}
    settings = {"steps": 10, "pairs": 4, "validations": 2, **dropout, **only_known(name, pool=4)}
    whole = tiny_training(shards, name, **settings)
    for report in whole.run():
        if report.step == 5:
            whole.save(tmp_path)
    resumed = tiny_training(shards, name, **settings)
    resumed.load(tmp_path)
    assert [report.step for report in resumed.run()] == [6, 7, 8, 9, 10]
    assert same(weights(resumed.model), weights(whole.model))
    assert same(resumed.best.networks.state_dict(), whole.best.networks.state_dict())
    assert [tuple(row) for row in resumed.progress.history] == whole.progress.history


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.seen.append((function.__name__.partition(".")[0], getattr(result, "shape", None)))
        return result


@pytest.mark.parametrize("modalities", [["photo", "labels"], ["photo", "depth"]])
def test_a_step_can_be_captured(shards, name, modalities):
    """Steps of one kind run the same operations on the same shapes, and none passes a value to or from the host."""
    training = tiny_training(
        shards, name, modalities=only(name, modalities), pairs=4, steps=10, **only_known(name, pool=8)
    )
    traces = {}
    for step_data in load_steps(training, 10):
        with Operations() as operations:
            training.step(step_data)
        traces.setdefault(kind_of(step_data), []).append(operations.seen)
    warm = [seen[1:] for seen in traces.values() if len(seen) > 2]
    assert warm
    for first, *later in warm:
        assert later == [first] * len(later)
        assert not {"_local_scalar_dense", "nonzero", "lift_fresh", "equal"} & {op for op, _ in first}


def test_every_lambda_weighs_a_logged_term(shards, name):
    variants = [
        {"pairs": 4},
        {"pairs": 4, "encoding": "palette"},
        {"pairs": 4, "modalities": only(name, ["photo", "depth"])},
    ]
    variants += [{"pairs": 0}] if MODELS[name].pair_use == "optional" else []
    variants += [{"pairs": 4, "modalities": only(name, ["labels", "photo"])}]
    weighted, logged = set(), set()
    for settings in variants:
        if weighted and weighted <= logged:
            break
        training = tiny_training(shards, name, select="last", **settings)
        weighted |= {f"loss/{term}" for term, weight in training.model.lambdas.items() if weight}
        logged |= {key for report in training.run() for key in report.metrics}
    assert weighted <= logged


@pytest.mark.slow
def test_the_full_size_preset_takes_a_step(shards, name):
    preset = "paper" if "paper" in MODELS[name].presets else "large"
    config = resolve({"model": name, "preset": preset, "modalities": only(name, ["labels", "photo"])})
    config = config.changed({"batch_size": min(2, config.batch_size), "size": min(config.size or (32, 32), (256, 256))})
    training = Training(build_model(MODELS[name], config, shards), shards, CPU)
    (step_data,) = load_steps(training, 1)
    assert all(term.isfinite() for term in training.step(step_data).values())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crop": 128}, "larger than the size"),
        ({"lambdas": {"nonsense": 1}}, "lambdas: unknown key 'nonsense'"),
        ({"lr_scale": {"to_why": 2}}, "unknown network"),
        ({"pairs": 0, "unpaired": "none"}, "has no"),
    ],
)
def test_a_run_that_cannot_work_is_refused_with_the_reason(shards, name, settings, message):
    with pytest.raises(UserError, match=message):
        tiny_model(shards, name, **settings)


def test_from_and_to_choose_the_routes_that_are_validated_and_saved(shards, name):
    routes = tiny_model(shards, name, pairs=4).routes()
    if not routes:
        with pytest.raises(UserError, match="has no route that fits"):
            tiny_model(shards, name, pairs=4, to="photo")
        return
    source, target, _ = routes[0]
    training = tiny_training(shards, name, pairs=4, validations=1, **{"from": source, "to": target})
    *_, last = training.run()
    assert [route.name for route in training.best.description.routes] == [f"{source}_to_{target}"]
    assert not [key for key in last.metrics if source != target and key.startswith(f"val/{target}_to_")]
