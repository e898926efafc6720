from collections import defaultdict

import pytest
import torch
from torch import nn

from fewpair.components.data.loader import PAIRED, UNPAIRED
from fewpair.components.data.selection import Selection
from fewpair.components.errors import UserError
from fewpair.components.modalities import Image
from fewpair.components.models.base import Batch, Task
from fewpair.components.models.table import MODELS, resolve
from tests.support import TINY, load_steps, tiny_model, tiny_training

DISCRIMINATORS = {"D1": "critic_y", "D2": "critic_x", "D3": "conditional_x", "D4": "conditional_y"}


def on_images(name="hybrid", pairs=50, scenes=2975, **settings):
    config = resolve({"model": name, "preset": "paper", **settings, "modalities": ["x", "y"]})
    selection = Selection(list(range(pairs)), {side: list(range(scenes)) for side in "xy"})
    return MODELS[name](config, Task({"x": Image(), "y": Image()}, (256, 256), config.crop or (256, 256), selection))


def small(name="hybrid", **settings):
    torch.manual_seed(0)
    return on_images(name, **TINY, crop=16, **settings)


def batch(paired, x, y):
    return Batch({"x": x, "y": y}, {}) if paired else Batch({}, {"x": x, "y": y})


def images():
    return torch.rand(2, 2, 3, 16, 16, generator=torch.Generator().manual_seed(1)) * 2 - 1


def count(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_the_paper_networks_have_the_published_sizes():
    hybrid, cyclegan, pix2pix = (on_images(name) for name in ("hybrid", "cyclegan", "pix2pix"))
    for model in (hybrid, cyclegan):
        assert count(model.to_x) == count(model.to_y) == 11_378_179
        assert count(model.critic_x) == count(model.critic_y) == 2_764_737
    assert count(hybrid.conditional_x) == count(hybrid.conditional_y) == 2_767_809
    assert (count(pix2pix.to_y), count(pix2pix.critic)) == (54_413_955, 2_768_705)


def record_inputs(model):
    seen = defaultdict(list)
    for name, attribute in DISCRIMINATORS.items():
        layers = model.get_submodule(attribute).layers
        layers.register_forward_pre_hook(lambda _, inputs, name=name: seen[name].append(inputs[0]))
    return seen


def expected_inputs(paired, x, y, to_y, to_x):
    """Each discriminator's real and fake input."""
    fake_y, fake_x = to_y(x), to_x(y)
    reconstructed_x, reconstructed_y = to_x(fake_y), to_y(fake_x)
    rows = {"D1": ([y], [fake_y]), "D2": ([x], [fake_x])}
    if paired:
        rows |= {"D3": ([x, y], [fake_x, y]), "D4": ([y, x], [fake_y, x])}
    else:
        rows |= {"D3": ([x, fake_y], [reconstructed_x, fake_y]), "D4": ([y, fake_x], [reconstructed_y, fake_x])}
    return {name: [torch.cat(parts, 1) for parts in row] for name, row in rows.items()}


def test_each_discriminator_gets_exactly_its_inputs_in_a_real_step(shards):
    """First the fake, for the generators; then the real and the fake, detached, from before the generators' update."""
    training = tiny_training(shards, pairs=4, encoding="palette")
    model, seen, kinds = training.model, record_inputs(training.model), []
    training.step.set_rates(0)
    for step_data in load_steps(training, 2):
        paired, unpaired, *_ = training.step.batch(step_data)
        scenes = paired or unpaired
        expected = expected_inputs(bool(paired), scenes["photo"], scenes["labels"], model.to_y, model.to_x)
        kinds.append(bool(paired))
        seen.clear()
        training.step(step_data)
        for name, (real, fake) in expected.items():
            torch.testing.assert_close(seen[name], [fake, torch.cat([real, fake])])
            assert [tensor.requires_grad for tensor in seen[name]] == [True, False]
    assert kinds == [True, False]


@pytest.mark.parametrize(("conditional_pool", "pooled"), [(0, {"D1", "D2"}), (2, set(DISCRIMINATORS))])
def test_which_discriminators_use_a_pool(conditional_pool, pooled):
    model = small(pool=2, conditional_pool=conditional_pool)
    seen, differed = record_inputs(model), set()
    for _ in range(8):
        x, y = torch.rand(2, 2, 3, 16, 16)
        cycle = model(batch(True, x, y))
        model.discriminator_terms(cycle), model.conditional_terms(cycle)
        expected = expected_inputs(True, x, y, model.to_y, model.to_x)
        differed |= {
            name for name in DISCRIMINATORS if not torch.allclose(seen[name][-1][2:], expected[name][1], atol=1e-5)
        }
    assert differed == pooled


def loss(model, scenes):
    return sum(model.lambdas[name] * term for name, term in model.generator_terms(model(scenes)).items()).item()


def test_the_pairing_reaches_the_papers_objective_through_the_conditional_discriminators_alone():
    model, (x, y) = small(), images()

    def losses(paired, y):
        conditional = sum(model.conditional_terms(model(batch(paired, x, y))).values())
        return loss(model, batch(paired, x, y)), conditional.item()

    assert losses(False, y) == pytest.approx(losses(False, y.flip(0)), rel=1e-6)
    (generators, conditional), (generators_shuffled, conditional_shuffled) = losses(True, y), losses(True, y.flip(0))
    assert generators == pytest.approx(generators_shuffled, rel=1e-6)
    assert conditional != pytest.approx(conditional_shuffled, rel=1e-4)


def test_the_papers_objective_has_no_direct_loss_and_pairs_replace_the_adversarial_cycle():
    model, (x, y) = small(), images()
    common = {"adversarial", "cycle", "identity"}
    assert set(model.generator_terms(model(batch(True, x, y)))) == common | {"adversarial_pair"}
    assert set(model.generator_terms(model(batch(False, x, y)))) == common | {"adversarial_cycle"}
    assert (model.lambdas["identity"], model.lambdas["cycle"]) == (10, 5)


def test_without_its_conditional_terms_it_is_cyclegan():
    scenes = batch(False, *images())
    hybrid = small(lambdas={"adversarial_cycle": 0, "cycle": 10, "identity": 5})
    assert loss(hybrid, scenes) == pytest.approx(loss(small("cyclegan"), scenes))


class Shift(nn.Module):
    def __init__(self, amount):
        super().__init__()
        self.amount = amount

    def forward(self, x):
        return x + self.amount


def test_cycle_and_identity_terms_match_worked_values():
    model = small("cyclegan", lambdas={"adversarial": 0})
    model.to_y, model.to_x = Shift(0.3), Shift(-0.1)
    assert loss(model, batch(False, *images())) == pytest.approx(20 * 0.2 + 5 * (0.3 + 0.1))


def test_the_papers_schedule():
    model = on_images()
    assert model.steps == 2_500 + 446_250
    assert (model.needs(0), model.needs(2_499), model.needs(2_500)) == (PAIRED, PAIRED, UNPAIRED)
    epoch_100, epoch_150 = 2_500 + 50 * 2975, 2_500 + 100 * 2975
    for network in ("to_x", "to_y", "critic_x", "critic_y"):
        assert [model.rate(network, step) for step in (0, epoch_100, epoch_150)] == pytest.approx([2e-4, 2e-4, 1e-4])
    assert model.rate("conditional_x", model.steps - 1) == model.rate("conditional_y", 0) == 1e-4


def test_interleaving_spreads_the_pairs_evenly():
    model = on_images(**TINY | {"steps": 12}, schedule="interleaved", paired_share=0.25)
    assert [model.needs(step) for step in range(12)] == [PAIRED, UNPAIRED, UNPAIRED, UNPAIRED] * 3


@pytest.mark.parametrize("preset", ["paper", "small"])
@pytest.mark.parametrize(
    ("settings", "needs"), [({"pairs": 0}, UNPAIRED), ({}, PAIRED), ({"pairs": 3, "unpaired": "none"}, PAIRED)]
)
def test_it_trains_with_no_pairs_and_with_nothing_else(shards, preset, settings, needs):
    training = tiny_training(shards, preset=preset, size=32, **settings)
    assert {training.model.needs(step) for step in range(4)} == {needs}
    assert list(training.run())[-1].step == 4


def test_identity_needs_equal_channels(shards):
    assert tiny_model(shards).lambdas["identity"] == 0
    assert tiny_model(shards, lambdas={"identity": 5}).y_modality.encoding == "palette"
    with pytest.raises(UserError, match="equal channels"):
        tiny_model(shards, lambdas={"identity": 5}, encoding="onehot")


@pytest.mark.slow
def test_the_perceptual_term_applies_to_pairs_and_stays_out_of_checkpoints(shards, tmp_path):
    training = tiny_training(shards, pairs=4, steps=2, lambdas={"perceptual": 10})
    frozen = training.model.vgg.layers[0].weight.clone()
    assert ["loss/perceptual" in report.metrics for report in training.run()] == [True, False]
    assert torch.equal(training.model.vgg.layers[0].weight, frozen)
    training.save(tmp_path)
    assert (tmp_path / "shared.safetensors").stat().st_size < 2**21


@pytest.mark.parametrize("name", ["hybrid", "pix2pix", "cyclegan"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 30}, "multiple of 4"),
        ({"critic": {"levels": 5}}, "critic needs"),
        ({"lambdas": {"adverserial": 1}}, "did you mean 'adversarial'"),
        ({"lambdas": {"adversarial": -1}}, "lambdas.adversarial: .*greater than or equal to 0"),
    ],
)
def test_sizes_and_lambdas_that_cannot_work_are_refused(shards, name, settings, message):
    with pytest.raises(UserError, match=message):
        tiny_model(shards, name, **settings)
