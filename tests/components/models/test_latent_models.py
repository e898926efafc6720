"""What sets each model of one modality apart."""

import copy
import math

import pytest
import torch
from torch import nn

from fewpair.components.data.selection import Selection
from fewpair.components.modalities import Image
from fewpair.components.models.base import Task
from fewpair.components.models.losses import kl_divergence
from fewpair.components.models.table import MODELS, resolve
from fewpair.components.networks.layers import BatchNorm, RunningNorm
from tests.support import Function, fit, gradients, on_toy_images

DENSE = {"layers": "dense", "width": 32, "levels": 2}


def column(values):
    """Numbers as 2×2 grey images."""
    return values.view(-1, 1, 1, 1).expand(-1, 1, 2, 2)


def toy(name, **settings):
    critic = {"critic": DENSE} if "critic" in MODELS[name].schema.model_fields else {}
    return on_toy_images(name, 2, **{"generator": DENSE, "latent": 1, **critic, **settings})


def test_a_linear_auto_encoder_reaches_the_error_of_pca_and_no_less():
    model = toy("ae")
    model.served = nn.Sequential(nn.Flatten(), nn.Linear(4, 2), nn.Linear(2, 4), nn.Unflatten(1, (1, 2, 2)))
    x = torch.randn(500, 4) * torch.tensor([1, 0.7, 0.3, 0.2])
    dropped = torch.linalg.eigvalsh(x.T.cov(correction=0))[:2].sum()
    fit(model.served, lambda: model.terms(x.view(-1, 1, 2, 2)), 400, 0.02)
    assert dropped - 1e-5 <= model.terms(x.view(-1, 1, 2, 2))["reconstruction"] <= dropped * 1.02
    assert not model.samplers()


def test_the_vae_has_an_analytic_kl_and_reconstruction_trains_its_variance():
    assert kl_divergence(torch.ones(3, 1), torch.full((3, 1), math.log(0.25))) == pytest.approx(0.81815, abs=1e-5)
    model, x = toy("vae"), column(torch.randn(8))
    terms = model.terms(x)
    assert terms["kl"] == kl_divergence(*model.encoder.gaussian(x)[1:])
    (of_head,) = torch.autograd.grad(terms["reconstruction"], model.encoder.head.bias)
    assert of_head.all()


def test_the_discriminator_of_a_gan_learns_the_log_ratio_of_the_densities():
    model = toy("gan")
    model.decoder = Function(lambda z: column(z + 1))
    fit(model.critic, lambda: model.discriminator_terms(column(torch.randn(512))), 200, 5e-3)
    x = torch.linspace(-0.5, 1.5, 5)
    torch.testing.assert_close(model.critic(column(x))[:, 0], 0.5 - x, atol=0.2, rtol=0)


@pytest.mark.parametrize(("minimax", "slope"), [(False, 1), (True, 0)])
def test_only_the_minimax_loss_saturates(minimax, slope):
    model, logit = toy("gan", minimax=minimax), torch.tensor([[-10.0]], requires_grad=True)
    model.critic = Function(lambda _: logit)
    model.generator_terms(column(torch.zeros(1)))["adversarial"].backward()
    assert -logit.grad.item() == pytest.approx(slope, abs=1e-3)


def test_dcgan_has_the_published_networks():
    config = resolve({"model": "dcgan", "preset": "paper", "modalities": ["x"]})
    model = MODELS["dcgan"](config, Task({"x": Image()}, (64, 64), (64, 64), Selection([0], {})))
    z = model.sample_prior(torch.empty(2))
    body, images = model.decoder.body, model.decoder(z)
    assert (z.shape, body[:2](z).shape, images.shape) == ((2, 100), (2, 1024, 4, 4), (2, 3, 64, 64))
    assert max(z.abs().max(), images.abs().max()) <= 1
    assert [type(layer) for layer in body[1:]] == [nn.ConvTranspose2d, RunningNorm, nn.ReLU] * 4 + [nn.ConvTranspose2d]
    assert [type(level[1]) for level in model.critic.trunk] == [nn.Identity] + [BatchNorm] * 3
    assert body[4].weight.std().item() == pytest.approx(0.02, rel=0.01)


def test_vae_gan_routes_its_gradients_and_has_no_pixel_loss():
    model, x = toy("vae_gan"), column(torch.randn(8))
    assert [phase.networks for phase in model.phases()] == [("critic",), ("encoder",), ("decoder",)]
    assert not gradients(model.decoder_terms(x)["adversarial"], model.encoder)
    assert gradients(model.encoder_terms(x)["features"], model.encoder)
    model.eval().critic.trunk = Function(lambda images: [images.flatten(1)])
    torch.testing.assert_close(model.encoder_terms(x)["features"], (model.served(x) - x).square().sum() / 16)
    model.critic.trunk = Function(lambda images: [0 * images.flatten(1)])
    assert model.encoder_terms(x)["features"] == 0


def test_the_codes_of_an_aae_follow_a_prior_that_can_only_be_sampled():
    def off_the_ring(**lambdas):
        model = toy("aae", latent=2, prior="ring", hidden=64, lambdas=lambdas)
        phases = [(nn.ModuleList(map(model.get_submodule, p.networks)), p.terms) for p in model.phases()]
        optimisers = [torch.optim.Adam(networks.parameters(), 2e-3, (0.5, 0.99), fused=True) for networks, _ in phases]
        for _ in range(500):
            x = torch.rand(128, 1, 2, 2) - 0.5
            for (_, terms), optimiser in zip(phases, optimisers, strict=True):
                optimiser.zero_grad()
                sum(model.lambdas.get(name, 1) * term for name, term in terms(x).items()).backward()
                optimiser.step()
        assert not gradients(model.encoder_terms(x)["adversarial"], model.decoder)
        return (model.encoder(x).norm(dim=1) - 1.5).abs().mean()

    assert off_the_ring() < off_the_ring(adversarial=0) / 2


def test_the_discriminator_of_avb_estimates_the_kl_of_each_image():
    """All codes together have a KL of about 0.2, which is all that a discriminator without the image could find."""
    model, x = toy("avb"), column(torch.tensor([-1.0, 1.0]).repeat(256))
    shift = torch.zeros((), requires_grad=True)
    model.encoder = Function(lambda x: x[:, 0, 0, :1] * (1 + shift) + 0.5 * torch.randn(len(x), 1))
    fit(model.critic, lambda: model.discriminator_terms(x), 300, 3e-3)
    kl = model.terms(x.repeat(8, 1, 1, 1))["kl"]
    assert kl.item() == pytest.approx(0.818, abs=0.15)
    assert torch.autograd.grad(kl, shift)[0].item() == pytest.approx(1, abs=0.4)


@pytest.mark.parametrize("name", ["ali", "bigan"])
def test_an_encoder_is_learnt_with_no_reconstruction(name):
    model, x, decoded = toy(name), column(torch.randn(8)), []
    model.decoder.body.register_forward_pre_hook(lambda _, inputs: decoded.append(inputs[0].requires_grad))
    loss = model.generator_terms(x)["adversarial"]
    assert decoded == [False]
    assert gradients(loss, model.encoder)
    assert gradients(loss, model.decoder)
    assert torch.equal(model.encoder(x), model.encoder(x)) == (name == "bigan")


@pytest.mark.parametrize(("sign", "low", "high"), [(1, 1.3, 1.5), (-1, 0, 0.7)])
def test_the_discriminator_of_bigan_tells_joint_distributions_apart(sign, low, high):
    model = toy("bigan")
    model.decoder, model.encoder = Function(lambda z: column(2 * z)), Function(lambda x: sign * x[:, 0, 0, :1] / 2)
    fit(model.critic, lambda: model.discriminator_terms(column(2 * torch.randn(256))), 80, 3e-3)
    assert low < model.discriminator_terms(column(2 * torch.randn(2000)))["critic"] < high


def test_cogan_ties_early_generator_layers_and_late_discriminator_layers():
    model = on_toy_images("cogan", 16, modalities=["x", "y"])
    for tied in (model, copy.deepcopy(model)):
        (first, second), (one, other) = (generator.body for generator in tied.generators), tied.critics
        assert [a is b for a, b in zip(first, second, strict=True)] == [True] * (len(first) - 1) + [False]
        assert [a is b for a, b in zip(one.trunk, other.trunk, strict=True)] == [False, True]
        assert one.head is other.head
    real, shared = [torch.randn(4, 1, 16, 16)] * 2, model.generators[0].body[1].weight
    torch.manual_seed(1)
    (whole,) = torch.autograd.grad(model.generator_terms(real)["adversarial"], shared)
    torch.manual_seed(1)
    z = torch.randn(4, 4)
    parts = [nn.functional.softplus(-c(g(z))).mean() for g, c in zip(model.generators, model.critics, strict=True)]
    torch.testing.assert_close(whole, sum(torch.autograd.grad(part, shared)[0] for part in parts))
