import itertools

import pytest
import torch

from fewpair.components.backbones.weights import fetch
from fewpair.components.errors import UserError
from fewpair.components.networks.layers import norm
from fewpair.components.networks.patchgan import PatchGan, PatchGanConfig
from fewpair.components.networks.unet import UNetConfig


def test_the_patch_discriminator_sees_70_pixels_and_gives_30_by_30():
    image = torch.randn(1, 3, 256, 256, requires_grad=True)
    scores = PatchGan(PatchGanConfig(width=8, norm="none"), 3)(image)
    scores[0, 0, 15, 15].backward()
    assert scores.shape == (1, 1, 30, 30)
    assert (image.grad.abs().sum((0, 1, 2)) > 0).sum() == 70


def test_the_unet_passes_its_input_around_the_bottleneck():
    network = UNetConfig(width=4, levels=3).build(3, 3).eval()
    network.down[-1].register_forward_hook(lambda module, inputs, output: 0 * output)
    first, second = network(torch.randn(2, 3, 16, 16))
    assert not torch.allclose(first, second)


LAYOUTS = [
    lambda x: x.contiguous(),
    lambda x: x.contiguous(memory_format=torch.channels_last),
    lambda x: x.permute(2, 3, 0, 1).contiguous().permute(2, 3, 0, 1),
]


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(("name", "over"), [("instance", (2, 3)), ("batch", (0, 2, 3))])
def test_norms_and_their_gradients_match_the_formula_in_any_memory_layout(count, name, over):
    for of_input, of_gradient in itertools.product(LAYOUTS, repeat=2):
        x, direction = of_input(torch.randn(count, 4, 8, 8)).requires_grad_(), of_gradient(torch.randn(count, 4, 8, 8))
        ours = norm(name, 4)(x)
        formula = (x - x.mean(over, keepdim=True)) / (x.var(over, keepdim=True, correction=0) + 1e-5).sqrt()
        torch.testing.assert_close(ours, formula)
        torch.testing.assert_close(torch.autograd.grad(ours, x, direction), torch.autograd.grad(formula, x, direction))


def test_missing_weights_are_an_error_that_names_the_fix(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(UserError, match=r"timm/vgg16\.tv_in1k .* `fewpair download`"):
        fetch("timm/vgg16.tv_in1k")
