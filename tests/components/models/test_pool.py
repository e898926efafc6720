import torch

from fewpair.components.models.pool import Pool


def test_it_passes_images_until_full_then_swaps_half_and_loses_none():
    torch.manual_seed(0)
    pool = Pool(50, 1, (1, 1))
    given = torch.arange(1.0, 2051).view(-1, 2, 1, 1, 1)
    returned = torch.stack([pool(batch) for batch in given])
    assert torch.equal(returned[:25], given[:25])
    assert 0.45 < (returned[25:] < given[25:]).float().mean() < 0.55
    assert sorted([*returned[25:].flatten().tolist(), *pool.images.flatten().tolist()]) == given.flatten().tolist()


def test_a_batch_may_be_larger_than_the_pool():
    assert Pool(2, 1, (1, 1))(torch.ones(5, 1, 1, 1)).flatten().tolist() == [1] * 5
