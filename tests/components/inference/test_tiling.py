import numpy as np
import pytest
import torch
from torch import nn

from fewpair.components.errors import UserError
from fewpair.components.inference.tiling import tiled
from fewpair.components.modalities import Image
from fewpair.components.networks.generators import Generator
from fewpair.components.networks.layers import InstanceNorm
from tests.support import noise, tiny_training


def in_tiles(network, image, tile=(32, 32)):
    def run(windows):
        return network(torch.stack([image[0][:, rows, columns] for rows, columns in windows]))

    wrapper = Generator(None, None, Image(channels=1, dtype="uint8", low=(0,), high=(255,)), network)
    with torch.no_grad(), wrapper.fixed_norm_statistics() as has_norms:
        return torch.cat(list(tiled(run, image.shape[2:], tile, calibrate=has_norms)), 2)


@pytest.mark.parametrize("size", [(33, 32), (7, 100), (101, 77)])
def test_tiles_give_what_the_whole_image_gives_with_no_seams(size):
    torch.manual_seed(0)
    network, image = nn.Conv2d(3, 2, 5, padding=2), torch.randn(1, 3, *size)
    torch.testing.assert_close(in_tiles(network, image), network(image), atol=0.01, rtol=0)


def test_colours_do_not_drift_between_a_dark_half_and_a_bright_one():
    """With each tile's own statistics, both halves would come out grey."""
    image = torch.randn(1, 1, 128, 128, generator=torch.Generator().manual_seed(0)) * 0.1
    image[..., 64:] += 2
    network = InstanceNorm().eval()
    torch.testing.assert_close(in_tiles(network, image), network(image), atol=0.3, rtol=0)
    assert network(image[..., :32]).mean().abs() < 1e-5


def native(translator):
    translator.description = translator.description.model_copy(update={"native": True})
    return translator


@pytest.mark.parametrize("name", ["tandem", "hybrid", "pix2pix", "cyclegan", "multimodal"])
@pytest.mark.parametrize("size", [(1, 1), (5, 7), (31, 90), (255, 257)])
def test_any_size_in_gives_the_same_size_out(shards, name, size):
    translator = tiny_training(shards, name).best
    assert translator.translate(noise(0, (*size, 3)), "photo").shape == size
    assert native(translator).translate(noise(0, (*size, 3)), "photo").shape == size


@pytest.mark.parametrize(("side", "whole", "tiles"), [(64, False, 1), (160, False, 25), (160, True, 1)])
def test_only_a_much_larger_image_goes_in_tiles_at_the_training_scale(shards, side, whole, tiles):
    translator, seen = tiny_training(shards, "tandem", size=16).best, []
    translator.networks["photo_to_labels"].register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    assert translator.translate(noise(0, (side, side, 3)), "photo", whole=whole).shape == (side, side)
    assert {tile.shape for tile in seen} == {(3, 16, 16)}
    assert tiles <= len(seen) <= tiles**1.5


def test_a_model_of_one_size_says_that_it_cannot_be_tiled(shards):
    with pytest.raises(UserError, match="mae takes one size alone"):
        tiny_training(shards, "mae").best.translate(noise(0, (200, 200, 3)), "photo")


def test_randomness_comes_only_with_a_seed(shards):
    translator = tiny_training(shards, "pix2pix", modalities=["photo", "depth"], generator={"levels": 6}, size=64).best
    plain, one, again, other, after = (translator.translate(noise(), seed=seed) for seed in (None, 1, 1, 2, None))
    assert [np.array_equal(*pair) for pair in ((plain, after), (one, again), (one, other))] == [True, True, False]
