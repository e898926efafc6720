import numpy as np
import pytest
import timm
import torch

from fewpair import Translator
from fewpair.components.backbones.frozen import Features, FrozenBackbone
from fewpair.components.backbones.pretrained import imagenet_normalise, timm_network
from fewpair.components.backbones.weights import DINOV2
from fewpair.components.modalities import Labels
from fewpair.components.networks.projected import ResNetFeatures
from tests.support import load_steps, save, shard, tiny_model, tiny_training

PRETRAINED = {"backbones": True, "pairs": 4}


def last_batch(training):
    return training.step.batch(load_steps(training, 4)[-1])


def test_the_painter_learns_to_give_back_unpaired_photos_from_their_guessed_labels(shards):
    training = tiny_training(shards, "tandem", pairs=4)
    batch = last_batch(training)
    (painting,) = training.model(batch).paintings.values()
    assert torch.equal(painting.real, torch.cat([batch.paired["photo"], batch.unpaired["photo"]]))
    assert torch.equal(painting.condition[:2], batch.paired["labels"])
    assert painting.condition[2:].unique().tolist() == [0, 1]
    assert not painting.condition.requires_grad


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


def test_a_class_that_is_given_too_seldom_wins_close_calls():
    labels = Labels(classes={0: "a", 1: "b"}, colours=(0, 1))
    prediction = torch.tensor([[0.6, 0.9], [0.4, 0.1]]).view(1, 2, 1, 2)
    wanted, given = torch.tensor([0.6, 0.4]), torch.tensor([0.8, 0.2])
    assert labels.decode(labels.pseudo_labels(prediction, wanted, wanted)).flatten().tolist() == [0, 0]
    assert labels.decode(labels.pseudo_labels(prediction, wanted, given)).flatten().tolist() == [1, 0]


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
    """DINOv2 judges generated pictures, so training may show it real ones alone, and never with a gradient."""
    training = tiny_training(shards, "tandem", backbones=True, pairs=pairs, size=16)
    model = training.model
    assert not [part for part in model.to_x.modules() if isinstance(part, FrozenBackbone)]
    assert isinstance(model.tutors["to_x"].eyes, ResNetFeatures)
    carried_gradient = []

    def watch(module, _, output):
        if isinstance(module, timm.models.vision_transformer.Block):
            carried_gradient.append(output.requires_grad)

    # A hook on all modules also sees a copy of the backbone, and calls that go round the lens's `forward`.
    with torch.nn.modules.module.register_module_forward_hook(watch):
        batches = load_steps(training, 4)
        assert carried_gradient, "the hook did not see the backbone compute the real photos' features"
        carried_gradient.clear()
        assert all(term.isfinite() for step_data in batches for term in training.step(step_data).values())
        assert not carried_gradient, "a training step ran the backbone"
        features = model.backbones()["photo"].recall(["new"], lambda _: torch.rand(3, 16, 16, requires_grad=True))
    assert carried_gradient
    assert not any(carried_gradient)
    assert not features.requires_grad


@pytest.mark.slow
def test_features_follow_a_crop_as_the_picture_does(shards):
    sight = tiny_model(shards, "tandem", **PRETRAINED).to_y.body.sight
    picture, level = torch.rand(1, 3, 32, 32), torch.zeros(1, 16, 8, 8)
    mirrored = Features(sight.lens(picture), torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]]))
    torch.testing.assert_close(sight(level, picture.flip(3), mirrored, 0), sight(level, picture, None, 0).flip(3))


@pytest.mark.slow
def test_a_scene_is_looked_at_once_and_the_saved_model_needs_no_download(shards, streets, tmp_path, monkeypatch):
    training, looks = tiny_training(shards, "tandem", **PRETRAINED, steps=12), []
    lens = training.model.backbones()["photo"]
    lens.network.norm.register_forward_hook(lambda *_: looks.append(1))
    list(training.run())
    assert len(looks) == len(lens.memory) <= 12 + 4
    training.save(tmp_path)
    assert (tmp_path / "shared.safetensors").stat().st_size < 2**20
    training.best.save(tmp_path / "model")
    monkeypatch.setattr("fewpair.components.backbones.frozen.fetch", pytest.fail)
    picture = streets / "test/photo/test00.png"
    loaded = Translator.load(tmp_path / "model", "cpu")
    assert (loaded.translate(picture, "photo") == training.best.translate(picture, "photo")).all()


@pytest.mark.slow
def test_the_lens_gives_the_features_that_timm_gives(shards):
    lens, picture = tiny_model(shards, "tandem", **PRETRAINED).backbones()["photo"], torch.rand(1, 3, 32, 48)
    enlarged = imagenet_normalise(torch.nn.functional.interpolate(picture, (112, 168), mode="bicubic"))
    tokens = timm_network(DINOV2, dynamic_img_size=True).eval().forward_features(enlarged)[:, 1:]
    assert torch.cosine_similarity(lens(picture).flatten(2).mT.float(), tokens, dim=2).mean() > 0.99
