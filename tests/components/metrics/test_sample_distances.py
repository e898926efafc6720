import pytest
import torch

from fewpair.components.metrics.distributions import agreement, sliced_wasserstein

FIRST, SECOND = torch.randn(2, 100, 1, 32, 32, generator=torch.Generator().manual_seed(0))


def test_swd_ignores_order_and_sees_a_change_of_distribution():
    assert sliced_wasserstein(FIRST, FIRST.flip(0)) == 0
    assert 5 * sliced_wasserstein(FIRST, SECOND) < sliced_wasserstein(FIRST, 2 * SECOND)


def test_agreement_is_1_for_matching_outputs_and_0_for_unrelated_ones():
    assert agreement((FIRST, SECOND), (FIRST, SECOND)) == 1
    assert agreement((FIRST, SECOND.roll(1, 0)), (FIRST, SECOND)) == pytest.approx(0, abs=0.15)


def test_outputs_that_hardly_vary_agree_by_chance_alone():
    """All of them lie nearest to the one real pair that is greyest."""
    torch.manual_seed(0)
    real = torch.randn(2, 100, 1, 4, 4) * torch.linspace(0.1, 1, 100).view(-1, 1, 1, 1)
    assert abs(agreement(tuple(1e-3 * torch.randn(2, 100, 1, 4, 4)), tuple(real))) < 0.1
