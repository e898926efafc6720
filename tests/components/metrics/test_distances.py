import numpy as np
import pytest
import torch

from fewpair.components.backbones.weights import LPIPS_BACKBONE, fetch
from fewpair.components.metrics.distributions import frechet_distance, kernel_distance
from fewpair.components.metrics.similarity import Lpips, ssim


def test_fid_of_one_feature_matches_a_worked_value():
    # Means 1 and 5, and variances 2 and 8: 4² + (√2 − √8)².
    assert frechet_distance(torch.tensor([[0.0], [2]]), torch.tensor([[3.0], [7]])) == pytest.approx(18)


@pytest.mark.parametrize("count", [5, 200])
def test_fid_matches_the_textbook_formula(count):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(count, 12)), rng.normal(size=(count + 3, 12)) @ rng.normal(size=(12, 12))
    first, second = np.cov(a.T), np.cov(b.T)
    root = np.sqrt(np.linalg.eigvals(first @ second).real.clip(0)).sum()
    expected = np.square(a.mean(0) - b.mean(0)).sum() + first.trace() + second.trace() - 2 * root
    assert frechet_distance(torch.from_numpy(a), torch.from_numpy(b)) == pytest.approx(expected, rel=1e-5)


def test_kid_matches_a_worked_value():
    # Within the sets the kernel is 1 and 27, and across them 1, 1, 8 and 27.
    assert kernel_distance(torch.tensor([[0.0], [1]]), torch.tensor([[1.0], [2]])) == pytest.approx(1 + 27 - 2 * 37 / 4)


def test_ssim_matches_a_worked_value():
    # Flat images of 0.25 and 0.75 leave the term of the means.
    dark, light = torch.full((1, 3, 16, 16), -0.5).double(), torch.full((1, 3, 16, 16), 0.5).double()
    assert ssim(dark, light).item() == pytest.approx((2 * 0.25 * 0.75 + 1e-4) / (0.25**2 + 0.75**2 + 1e-4), rel=1e-4)
    assert ssim(dark, dark).item() == pytest.approx(1)


@pytest.mark.slow
def test_lpips_matches_torchmetrics_on_the_same_weights():
    from safetensors.torch import load_file
    from torchmetrics.functional.image.lpips import _LPIPS

    reference, state = _LPIPS(net="vgg", pnet_rand=True).eval(), load_file(fetch(LPIPS_BACKBONE))
    reference.net.load_state_dict(
        {key: state["features." + key.partition(".")[2]] for key in reference.net.state_dict()}
    )
    first, second = torch.rand(2, 3, 3, 48, 48, generator=torch.Generator().manual_seed(0)) * 2 - 1
    with torch.no_grad():
        torch.testing.assert_close(Lpips()(first, second), reference(first, second).flatten(), rtol=0.01, atol=0)


@pytest.mark.slow
def test_lpips_takes_images_that_are_smaller_than_vggs_stride():
    first, second = torch.rand(2, 1, 3, 8, 12, generator=torch.Generator().manual_seed(0)) * 2 - 1
    lpips = Lpips()
    assert lpips(first, first).item() == 0 < lpips(first, second).item()
