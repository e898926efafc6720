import copy
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fewpair import Sampler
from fewpair.components.errors import UserError
from fewpair.components.models.latent.stackgan_pp import colour_consistency_loss
from tests.support import MODALITIES, gradients, load_steps, same, shard, tiny_model, tiny_training


def conditioned_batch(training, step):
    return training.model(training.step.batch(load_steps(training, step + 1)[step]))


def test_the_first_stage_stays_as_it_is_while_the_second_trains(shards):
    training = tiny_training(shards, "stackgan", steps=6, select="last")
    first = [copy.deepcopy(training.model.first.state_dict()) for _ in training.run()]
    assert [same(state, first[-1]) for state in first] == [False, False, True, True, True, True]


def test_the_second_stage_enlarges_the_first_ones_image_four_times(shards):
    training = tiny_training(shards, "stackgan")
    model, batch = training.model.eval(), conditioned_batch(training, 3)
    small = model.first(batch.z, batch.condition)
    assert (small.shape[2:], model.second(small, batch.condition).shape[2:]) == ((4, 4), (16, 16))
    assert not torch.equal(model.second(small, batch.condition), model.second(small + 1, batch.condition))


def test_the_condition_is_sampled_from_its_gaussian_and_the_discriminator_gets_mismatches(shards):
    training = tiny_training(shards, "stackgan")
    model, batch, seen = training.model, conditioned_batch(training, 0), []
    sampled, (mean, log_variance) = (
        model.first.augmentation(batch.condition[:1].expand(5000, -1)),
        model.first.augmentation.moments(batch.condition),
    )
    torch.testing.assert_close(sampled.mean(0), mean[0], atol=0.1, rtol=0)
    torch.testing.assert_close(sampled.var(0), log_variance[0].exp(), atol=0, rtol=0.1)
    model.first_critic.vector.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model.discriminator_terms(batch)
    assert sorted(torch.equal(vector, mean) for vector in seen) == [False, True, True]


def test_the_scales_of_stackgan_pp_are_joined_by_features(shards):
    training = tiny_training(shards, "stackgan_pp")
    tree, batch = training.model.tree, conditioned_batch(training, 0)
    images = tree.images(batch.z, batch.condition)
    assert [image.shape[2] for image in images] == [4, 8, 16]
    assert gradients(images[-1].square().sum(), tree.trunk[1])
    assert not gradients(images[-1].square().sum(), tree.heads[0])
    assert (
        colour_consistency_loss(batch.real, F.interpolate(batch.real, scale_factor=2))
        < 1e-10
        < colour_consistency_loss(batch.real, batch.real / 2)
    )


def test_embeddings_serve_as_conditions_and_as_nothing_else(streets, tmp_path):
    raw = shutil.copytree(streets, tmp_path / "raw")
    for number, path in enumerate(sorted(raw.glob("*/photo/*.png"))):
        (path.parents[1] / "text").mkdir(exist_ok=True)
        np.save(path.parents[1] / "text" / path.stem, np.random.default_rng(number).normal(5, 3, (1, 7)[number % 2 :]))
    shard(raw, tmp_path / "shards", {"photo": MODALITIES["photo"], "text": {"kind": "vector"}})
    training = tiny_training(tmp_path / "shards", "stackgan_pp", modalities=["text", "photo"])
    assert conditioned_batch(training, 0).condition.shape == (4, 7)
    assert "val/noise_to_photo/swd" in list(training.run())[-1].metrics
    sampler = Sampler(training.best)
    assert sampler.decode(sampler.noise(1)[0], raw / "test/text/test00.npy")["photo"].shape == (16, 16, 3)
    with pytest.raises(UserError, match="has 3 numbers"):
        sampler.decode(sampler.noise(1)[0], np.zeros((1, 3)))
    with pytest.raises(UserError, match="only be the condition"):
        tiny_model(tmp_path / "shards", "pix2pix", modalities=["text", "photo"])
