import numpy as np
import pytest
import timm
import torch

from fewpair import Translator
from fewpair.components.backbones.frozen import FrozenBackbone, SceneFeatures
from fewpair.components.backbones.timm_networks import ResNetFeatures
from fewpair.components.errors import UserError
from fewpair.components.modalities import Labels
from tests.support import load_steps, same, save, shard, tiny_model, tiny_training, weights

PRETRAINED = {"backbones": True, "pairs": 4}


def last_batch(training):
    return training.step.batch(load_steps(training, 4)[-1])


def test_synthesis_learns_to_reconstruct_unpaired_photos_from_their_pseudo_labels(shards):
    training = tiny_training(shards, "tandem", pairs=4)
    batch = last_batch(training)
    (synthesised,) = training.model(batch).synthesised.values()
    assert torch.equal(synthesised.real, torch.cat([batch.paired["photo"], batch.unpaired["photo"]]))
    assert torch.equal(synthesised.condition[:2], batch.paired["labels"])
    assert synthesised.condition[2:].unique().tolist() == [0, 1]
    assert not synthesised.condition.requires_grad


@pytest.mark.parametrize(
    ("settings", "terms"),
    [
        ({"pairs": 4}, {"paired", "consistency", "pixel", "perceptual", "adversarial", "readback"}),
        ({"pairs": "all"}, {"paired", "pixel", "perceptual", "adversarial", "readback"}),
        ({"pairs": 4, "modalities": ["depth", "labels"]}, {"paired", "consistency"}),
        ({"pairs": 0}, {"cycle", "adversarial"}),
    ],
)
def test_the_terms_follow_from_the_kinds_and_the_pairs(shards, settings, terms):
    training = tiny_training(shards, "tandem", **settings)
    assert training.model.generator_terms(training.model(last_batch(training))).keys() == terms


PREDICTION = {"paired", "consistency"}
SYNTHESIS = {"pixel", "perceptual", "adversarial", "readback", "critic", "critic_readback"}


@pytest.mark.parametrize(
    ("settings", "route", "networks", "terms"),
    [
        ({"pairs": 4, "to": "labels"}, "photo_to_labels", {"to_y"}, PREDICTION),
        ({"pairs": 4, "from": "labels"}, "labels_to_photo", {"to_y", "to_x", "discriminators"}, PREDICTION | SYNTHESIS),
        ({"pairs": "all", "from": "labels", "to": "photo"}, "labels_to_photo", {"to_x", "discriminators"}, SYNTHESIS),
        ({"pairs": 4, "modalities": ["photo", "depth"], "to": "depth"}, "photo_to_depth", {"to_y"}, {"paired"}),
        (
            {"pairs": 0, "to": "labels"},
            "photo_to_labels",
            {"to_y", "to_x", "discriminators"},
            {"cycle", "adversarial", "critic"},
        ),
    ],
)
def test_one_direction_trains_what_it_needs_and_saves_that_route(shards, tmp_path, settings, route, networks, terms):
    training = tiny_training(shards, "tandem", select="last", **settings)
    before = weights(training.model)
    assert {name.split(".")[0] for name in before} == networks
    metrics = list(training.run())[-1].metrics
    assert {name.removeprefix("loss/") for name in metrics if name.startswith("loss/")} == terms | {"total"}
    after = weights(training.model)
    assert {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])} == networks
    training.best.save(tmp_path)
    assert [saved.name for saved in Translator.load(tmp_path, "cpu").description.routes] == [route]


def test_a_route_from_a_modality_to_itself_is_refused(shards):
    with pytest.raises(UserError, match="`from` and `to` both name 'photo'"):
        tiny_model(shards, "tandem", **{"from": "photo", "to": "photo"})


def test_regression_alone_loads_no_unpaired_images(shards):
    model = tiny_model(shards, "tandem", modalities=["photo", "depth"], pairs=4, to="depth")
    assert not any(model.needs(step).unpaired for step in range(model.steps))


def test_synthesis_alone_learns_what_it_learns_in_a_run_of_both_directions(shards):
    alone, both = (tiny_training(shards, "tandem", pairs=4, select="last", **keys) for keys in ({"to": "photo"}, {}))
    for training in (alone, both):
        torch.manual_seed(0)
        list(training.run())
    assert same(weights(alone.model), weights(both.model))


def test_a_class_that_is_predicted_too_seldom_wins_close_calls():
    labels = Labels(classes={0: "a", 1: "b"}, colours=(0, 1))
    prediction = torch.tensor([[0.6, 0.9], [0.4, 0.1]]).view(1, 2, 1, 2)
    real, predicted = torch.tensor([0.6, 0.4]), torch.tensor([0.8, 0.2])
    assert labels.decode(labels.pseudo_labels(prediction, real, real)).flatten().tolist() == [0, 0]
    assert labels.decode(labels.pseudo_labels(prediction, real, predicted)).flatten().tolist() == [1, 0]


def test_sparse_16_bit_images_are_learnt_and_do_not_collapse_to_their_background(tmp_path):
    rng = np.random.default_rng(0)
    for split, count in (("train", 8), ("val", 2)):
        for index in range(count):
            spots = np.kron(rng.random((8, 8, 2)) < 0.1, np.ones((4, 4, 1), np.uint16)) * 4000
            (folder := tmp_path / "raw" / split / "stains").mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{index}.npy", spots)
            save(tmp_path / "raw" / split / "cells" / f"{index}.png", spots.max(2))
    shard(tmp_path / "raw", tmp_path / "shards", {"stains": {"kind": "image"}, "cells": {"kind": "image"}}, hold_out=0)
    training = tiny_training(tmp_path / "shards", "tandem", modalities=["stains", "cells"], steps=120, select="last")
    assert list(training.run())[-1].metrics["val/stains_to_cells/l1"] < 0.1  # All background would give 0.19.


@pytest.mark.slow
@pytest.mark.parametrize("pairs", [4, 0])
def test_no_gradient_passes_through_the_backbone_of_the_judge(shards, pairs):
    """DINOv2 judges generated images, so training may show it real ones alone, and never with a gradient."""
    training = tiny_training(shards, "tandem", backbones=True, pairs=pairs, size=16)
    model = training.model
    assert not [part for part in model.to_x.modules() if isinstance(part, FrozenBackbone)]
    assert isinstance(model.synthesis_losses["to_x"].feature_extractor, ResNetFeatures)
    carried_gradient = []

    def watch(module, _, output):
        if isinstance(module, timm.models.vision_transformer.Block):
            carried_gradient.append(output.requires_grad)

    # A hook on all modules also sees a copy of the backbone, and calls that go round the backbone's `forward`.
    with torch.nn.modules.module.register_module_forward_hook(watch):
        batches = load_steps(training, 4)
        assert carried_gradient, "the hook did not see the backbone compute the real photos' features"
        carried_gradient.clear()
        assert all(term.isfinite() for step_data in batches for term in training.step(step_data).values())
        assert not carried_gradient, "a training step ran the backbone"
        features = model.backbones()["photo"].cached_features(
            ["new"], lambda _: torch.rand(3, 16, 16, requires_grad=True)
        )
    assert carried_gradient
    assert not any(carried_gradient)
    assert not features.requires_grad


@pytest.mark.slow
def test_features_follow_a_crop_as_the_image_does(shards):
    adapter = tiny_model(shards, "tandem", **PRETRAINED).to_y.body.adapter
    image, level = torch.rand(1, 3, 32, 32), torch.zeros(1, 16, 8, 8)
    mirrored = SceneFeatures(adapter.backbone(image), torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]]))
    torch.testing.assert_close(adapter(level, image.flip(3), mirrored, 0), adapter(level, image, None, 0).flip(3))


@pytest.mark.slow
def test_a_scenes_features_are_computed_once_and_the_saved_model_needs_no_download(
    shards, streets, tmp_path, monkeypatch
):
    training, calls = tiny_training(shards, "tandem", **PRETRAINED, steps=12), []
    backbone = training.model.backbones()["photo"]
    backbone.extractor.network.norm.register_forward_hook(lambda *_: calls.append(1))
    list(training.run())
    assert len(calls) == len(backbone.cache) <= 12 + 4
    training.save(tmp_path)
    assert (tmp_path / "shared.safetensors").stat().st_size < 2**20
    training.best.save(tmp_path / "model")
    monkeypatch.setattr("fewpair.components.backbones.timm_networks.fetch", pytest.fail)
    image = streets / "test/photo/test00.png"
    loaded = Translator.load(tmp_path / "model", "cpu")
    assert (loaded.translate(image, "photo") == training.best.translate(image, "photo")).all()
