import torch

from fewpair.components.evaluation.coverage import cover

GROUPS = torch.tensor([0] * 20 + [1] * 10 + [2] * 5 + [3])
FEATURES = torch.eye(8)[GROUPS] + 0.01 * torch.randn(36, 8, generator=torch.Generator().manual_seed(0))


def test_each_group_gets_one_before_any_gets_two_and_the_oddity_comes_last():
    chosen = GROUPS[cover(FEATURES, FEATURES[:0], 4)].tolist()
    assert (sorted(chosen[:3]), chosen[3]) == ([0, 1, 2], 3)


def test_what_is_paired_already_is_not_suggested_again():
    assert 0 not in GROUPS[cover(FEATURES, FEATURES[:1], 3)]


def test_equal_images_are_each_listed_once():
    assert sorted(cover(torch.ones(5, 3), torch.ones(0, 3), 5)) == list(range(5))
