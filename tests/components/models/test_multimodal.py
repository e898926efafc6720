import math
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file

from fewpair import Translator
from fewpair.components.data.selection import Selection, select
from fewpair.components.data.shards import Entry
from fewpair.components.modalities import Image, Labels
from fewpair.components.models.base import Batch, Scenes, Task
from fewpair.components.models.table import MODELS
from tests.support import load_steps, shard, tiny_config, tiny_model, tiny_training, write_streets

ALL = ["photo", "labels", "depth"]


@pytest.fixture
def training(shards):
    return tiny_training(shards, "multimodal", modalities=ALL)


@pytest.fixture
def triplets(training):
    return training.step.batch(load_steps(training, 1)[0]).paired


def batch_of(scenes, *groups):
    return Batch(Scenes(), Scenes(), [Scenes({name: scenes[name] for name in group}) for group in groups])


def reached(networks):
    return {
        name for name, network in networks.by_modality.items() if any(p.grad is not None for p in network.parameters())
    }


@pytest.mark.parametrize(("groups", "routes"), [([ALL], 9), ([ALL[:2]], 4), ([ALL[:1]], 1), ([ALL, ALL[:1]], 10)])
def test_a_scene_gives_every_route_that_it_has_and_each_network_runs_once(training, triplets, groups, routes):
    model, calls = training.model, Counter()
    for network in (*model.encoders, *model.decoders):
        network.register_forward_hook(lambda network, *_: calls.update([network]))
    assert len(model(batch_of(triplets, *groups))) == routes
    assert list(calls.values()) == [1] * 2 * len(groups[0])


def test_a_lone_photo_trains_no_other_modality(training, triplets):
    model = training.model
    sum(model.generator_terms(model(batch_of(triplets, ["photo"]))).values()).backward()
    assert reached(model.encoders) == reached(model.decoders) == {"photo"}


def test_a_route_sees_its_source_alone_and_is_the_one_that_is_saved(training, triplets):
    model = training.model.eval()
    others = Scenes(triplets, labels=triplets["labels"].flip(3), depth=-triplets["depth"])
    first, second = ({d[:2]: d.prediction for d in model(batch_of(scenes, ALL))} for scenes in (triplets, others))
    assert torch.equal(first["photo", "labels"], second["photo", "labels"])
    assert not torch.equal(first["depth", "labels"], second["depth", "labels"])
    for source, target, name in model.routes():
        torch.testing.assert_close(model.get_submodule(name)(triplets[source]), first[source, target])


def test_the_latent_has_a_sixteenth_of_the_places_and_switches_mark_the_maxima(training):
    code = training.model.encoders.by_modality["photo"](torch.randn(2, 3, 96, 96).to(memory_format=torch.channels_last))
    assert code.latent.shape[2:] == (24, 24)
    pool = torch.nn.functional.max_pool2d
    assert code.switches_full.mean() == 0.25
    assert torch.equal(pool(code.skip_full * code.switches_full, 2), pool(code.skip_full, 2))


def test_zero_logits_cost_the_logarithm_of_the_classes(training, triplets):
    model = training.model
    for parameter in model.decoders.by_modality["labels"].full_size[-1].parameters():
        parameter.data.zero_()
    terms = model.generator_terms(model(batch_of(triplets, ALL)))
    assert terms["labels"].item() == pytest.approx(3 * math.log(model.task.modalities["labels"].encoded_channels))


@pytest.mark.parametrize(("name", "modalities"), [("enc_dec", ALL[:2]), ("enc_decs", ALL)])
def test_a_baseline_is_the_full_model_limited_to_its_routes(shards, training, triplets, name, modalities):
    full, baseline = training.model.eval(), tiny_model(shards, name, modalities=modalities).eval()
    for part in ("encoders", "decoders"):
        for modality, network in getattr(baseline, part).by_modality.items():
            network.load_state_dict(getattr(full, part).by_modality[modality].state_dict())
    expected = {d[:2]: d.prediction for d in full(batch_of(triplets, ALL))}
    decoded = baseline(batch_of(triplets, modalities))
    assert [d[:2] for d in decoded] == [("photo", target) for target in modalities[1:]]
    for d in decoded:
        torch.testing.assert_close(d.prediction, expected[d[:2]])


@pytest.mark.parametrize("skips", [True, False])
def test_skips_matter_only_if_they_are_on(shards, triplets, skips):
    encoder, decoder = tiny_model(shards, "enc_dec", generator={"skips": skips}).served[0].body
    code = encoder(triplets["photo"])
    disturbed = code._replace(skip_full=code.skip_full.flip(3), skip_half=code.skip_half.flip(3))
    assert torch.equal(decoder(code), decoder(disturbed)) != skips


def test_scenes_are_grouped_by_what_they_have():
    members = [ALL, ALL, ALL[:2], ALL[:1], ["other"]]
    entries = [Entry(str(i), "", dict.fromkeys(names)) for i, names in enumerate(members)]
    assert select(entries, ALL, ("0",), 0, ("photo", "labels")).groups[("photo", "labels")] == [2]
    assert select(entries, ALL, ("0",), 0, ("photo",)).groups == {("photo",): [1, 2, 3]}
    assert select(entries, ALL, ("0",), 0, "none").groups == {}


def test_data_with_no_triplet_trains_and_every_batch_has_pairs(tmp_path):
    for index, path in enumerate(sorted((write_streets(tmp_path / "raw") / "train/photo").iterdir())):
        for name in (["depth"], ["labels"], ["labels", "depth"])[index % 3]:
            (tmp_path / "raw/train" / name / path.name).unlink()
    shard(tmp_path / "raw", tmp_path / "shards")
    training = tiny_training(tmp_path / "shards", "multimodal", modalities=ALL, lambdas={"adversarial": 0.1})
    steps = [[tuple(raw.values) for raw in step_data.raw_batches()] for step_data in load_steps(training, 40)]
    assert len({groups[0] for groups in steps}) == 2
    assert all(len(groups[0]) == 2 for groups in steps)
    assert sum(("photo",) in groups for groups in steps) == pytest.approx(20, abs=2)
    assert {"loss/adversarial", "loss/critic"} <= list(training.run())[-1].metrics.keys()


def test_shared_parts_are_saved_once(training, triplets, tmp_path):
    list(training.run())
    training.best.save(tmp_path)
    loaded = Translator.load(tmp_path, "cpu")
    assert len(loaded.description.routes) == 6
    torch.testing.assert_close(loaded.networks.state_dict(), training.best.networks.state_dict())
    stored = sum(tensor.nbytes for tensor in load_file(tmp_path / "weights.safetensors").values())
    assert stored == sum(tensor.nbytes for tensor in loaded.networks.state_dict().values()) / 2


def test_training_stops_when_validation_stalls(shards):
    training = tiny_training(shards, "enc_dec", steps=10, validations=10, patience=2)
    scripted = iter([0.1, 0.3, 0.2, 0.4, 0.1, 0.1, 0.9])
    training.validation.scores = lambda _: {"photo_to_labels/miou": next(scripted)}
    assert [report.step for report in training.run()][-1] == 6
    assert training.summary()["best_step"] == 4


def test_mae_fuses_its_inputs_and_ignores_absent_ones():
    bit = Image(channels=1, low=(0,), high=(1,))
    kinds = {"a": bit, "b": bit, "xor": Labels(classes={0: "same", 1: "different"}, colours=(0, 1))}
    torch.manual_seed(0)
    config = tiny_config("mae", modalities=list(kinds), size=2, hidden=32)
    model = MODELS["mae"](config, Task(kinds, (2, 2), (2, 2), Selection([0], {})))
    a, b = (torch.tensor(bits).view(4, 1, 1, 1).expand(-1, 1, 2, 2) for bits in ([0, 0, 1, 1], [0, 1, 0, 1]))
    scenes = Scenes({name: kinds[name].encode(x) for name, x in {"a": a, "b": b, "xor": a ^ b}.items()})
    many = Batch(Scenes({name: x.repeat(16, 1, 1, 1) for name, x in scenes.items()}), Scenes())
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(200):
        optimiser.zero_grad()
        sum(model.terms(many).values()).backward()
        optimiser.step()

    def answers(*present):
        return model.fuse(scenes, torch.tensor(present)[:, None])["xor"].argmax(1, keepdim=True)

    assert torch.equal(answers(1, 1, 0), a ^ b)
    assert (answers(1, 0, 0) == a ^ b).float().mean() == (answers(0, 1, 0) == a ^ b).float().mean() == 0.5
