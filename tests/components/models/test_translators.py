"""What sets each of the chapter's other translators apart."""

import math
from collections import Counter

import pytest
import torch
from torch import nn

from fewpair.components.models.base import Batch
from fewpair.components.models.translation.pix2pixhd import ScaledPairs
from fewpair.components.models.translation.triangle_gan import JointSamples
from tests.support import Function, fit, load_steps, on_toy_images, same, tiny_training, weights

X, Y = torch.rand(2, 2, 1, 32, 32, generator=torch.Generator().manual_seed(0)) * 2 - 1
UNPAIRED = {"x": X, "y": Y}


def toy(name, **settings):
    return on_toy_images(name, 32, modalities=["x", "y"], **settings)


def test_pix2pixhd_has_three_discriminators_of_three_sizes_and_matches_their_features():
    model, sizes = toy("pix2pixhd"), []
    for discriminator in model.critics:
        discriminator.layers[0].register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].shape[2]))
    assert model.generator_terms(ScaledPairs(X, Y, Y, 0))["feature_matching"] == 0
    assert sizes == [32, 32, 16, 16, 8, 8]
    assert model.generator_terms(ScaledPairs(X, Y, X, 0))["feature_matching"] > 0
    assert len(list(model.critics.parameters())) == 3 * len(list(model.critics[0].parameters()))


def test_pix2pixhd_trains_from_coarse_to_fine(shards):
    training = tiny_training(shards, "pix2pixhd")
    parts = training.model.coarse, training.model.enhancer
    states = [list(map(weights, parts)), *(list(map(weights, parts)) for _ in training.run())]
    moved = [[not same(*both) for both in zip(states[i], states[i + 1], strict=True)] for i in range(4)]
    assert moved == [[True, False], [False, True], [True, True], [True, True]]


@pytest.mark.parametrize("offset", [0.1, 0.2])
def test_the_cycle_of_discogan_is_squared_and_its_discriminators_score_whole_images(offset):
    model = toy("discogan")
    assert model.critic_x(X).shape == (2, 1)
    model.to_y, model.to_x = Function(lambda x: x + offset), Function(lambda y: y + 2 * offset)
    for stage, share in (("early", 0.01), ("late", 0.5)):
        cycle = model.generator_terms(model(Batch({}, UNPAIRED, stage=stage)))["cycle"]
        assert cycle.item() == pytest.approx(share * 2 * (3 * offset) ** 2, rel=1e-4)


def test_all_of_discogan_passes_through_its_bottleneck():
    generator = toy("discogan").to_y
    generator.body.down[-1].register_forward_hook(lambda _, __, output: 0 * output)
    assert torch.equal(generator(X), generator(Y))


def test_dualgan_clips_its_critics_and_steps_them_three_times_as_often(shards):
    training, logged = tiny_training(shards, "dualgan", steps=6, clip=0.01), Counter()
    for report in training.run():
        logged.update(report.metrics.keys())
        assert max(p.abs().max().item() for p in training.model.critic_x.parameters()) == pytest.approx(0.01)
    assert (logged["loss/critic_x"], logged["loss/adversarial"]) == (6, 2)


def test_the_loss_of_a_wasserstein_critic_ignores_a_constant():
    model = toy("dualgan")
    cycle = model(Batch({}, UNPAIRED))
    before = model.discriminator_terms(cycle)
    model.critic_x.layers[-1].bias.data += 3
    torch.testing.assert_close(model.discriminator_terms(cycle), before, atol=1e-5, rtol=0)


def test_unit_translates_through_one_noisy_latent():
    model = toy("unit")
    there, back = (generator.body for generator in model.served)
    assert [a is b for a, b in zip(there, back, strict=True)] == [False, True, True, False]
    passes = model(Batch({}, UNPAIRED))
    assert (passes[0].z - passes[0].mean).std().item() == pytest.approx(1, abs=0.1)
    again = sum(model.encode(1 - domain, own.translated)[0].square().mean() for domain, own in enumerate(passes))
    torch.testing.assert_close(model.generator_terms(passes)["cycle_kl"], again)
    (x_pass, _) = model.eval()(Batch({}, UNPAIRED))
    assert torch.equal(x_pass.z, x_pass.mean)
    assert torch.equal(x_pass.translated, model.served[0](X))


def test_the_discriminators_of_triangle_gan_reach_their_optima_when_all_agree():
    model, logits = toy("triangle_gan"), nn.ParameterList([torch.ones(1), torch.ones(1)])
    model.critic_real, model.critic_side = Function(lambda *_: logits[0]), Function(lambda *_: logits[1])
    agreed = JointSamples((X, Y), (X, Y), (X, Y))
    fit(logits, lambda: model.discriminator_terms(agreed), 200, 0.05)
    assert [logit.sigmoid().item() for logit in logits] == pytest.approx([1 / 3, 1 / 2], abs=0.01)
    assert sum(model.discriminator_terms(agreed).values()).item() == pytest.approx(3 * math.log(3), abs=1e-3)


def test_the_second_discriminator_of_triangle_gan_never_sees_a_real_pair(shards):
    training, seen = tiny_training(shards, "triangle_gan", pairs=4), {"critic_real": [], "critic_side": []}
    for name, inputs in seen.items():
        training.model.get_submodule(name).register_forward_pre_hook(lambda _, pair, to=inputs: to.append(pair))
    (step_data,) = load_steps(training, 1)
    training.step(step_data)
    photos = training.step.batch(step_data).paired["photo"]
    assert [sum(torch.equal(x, photos) for x, _ in inputs) for inputs in seen.values()] == [1, 0]
