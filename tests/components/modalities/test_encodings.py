import math

import numpy as np
import pytest
import torch

from fewpair.components.modalities import Depth, Image, Labels
from fewpair.components.modalities.colours import distinct_colours


def labels(count, **settings):
    return Labels(classes={3 * i: str(i) for i in range(count)}, colours=distinct_colours(count), **settings)


@pytest.mark.parametrize("encoding", ["onehot", "palette"])
@pytest.mark.parametrize("count", [2, 19, 300])
def test_labels_survive_encoding(count, encoding):
    modality = labels(count, encoding=encoding)
    pixels = (3 * np.arange(count)).reshape(1, count, 1)
    decoded = modality.decode(modality.encode(modality.to_values(pixels)[None]))
    assert np.array_equal(modality.to_picture(decoded[0]).pixels, pixels)


def test_only_onehot_labels_have_a_confidence():
    probabilities = torch.tensor([[0.2, 0.6], [0.7, 0.1], [0.1, 0.3]]).view(1, 3, 1, 2)
    assert torch.equal(labels(3).confidence(probabilities), torch.tensor([0.7, 0.6]).view(1, 1, 1, 2))
    assert labels(3, encoding="palette").confidence(probabilities) is None
    assert Image().confidence(probabilities) is None


def test_uniform_scores_cost_log_k_and_unlabelled_pixels_nothing():
    modality = labels(4)
    logits = torch.zeros(1, 4, 1, 4, requires_grad=True)
    loss = modality.distance(modality.activate(logits), modality.encode(torch.tensor([0, 0, 2, -1]).view(1, 1, 1, 4)))
    loss.backward()
    assert loss.item() == pytest.approx(math.log(4))
    assert logits.grad[..., 3].abs().sum() == 0
    assert logits.grad[..., 2].abs().sum() > logits.grad[..., 0].abs().sum()  # The rarer class weighs more.


@pytest.mark.parametrize(("modality", "hole"), [(labels(3), -1), (Depth(near=1, far=9), 0)])
def test_a_scene_of_holes_gives_no_loss_and_nothing_for_a_discriminator_to_see(modality, hole):
    target = modality.encode(torch.full((1, 1, 2, 2), hole))
    prediction = modality.activate(torch.randn_like(target))
    assert modality.distance(prediction, target) == 0
    assert torch.equal(modality.with_holes(prediction, target), target)


def test_depth_comes_back_in_its_own_units():
    modality = Depth(scale=0.001, near=0.5, far=10)
    pixels = np.array([500, 1234, 9999, 10000], np.uint16).reshape(1, 4, 1)
    decoded = modality.decode(modality.encode(modality.to_values(pixels)[None]))
    assert np.array_equal(modality.to_picture(decoded[0]).pixels, pixels)


def test_unknown_depths_are_holes():
    values = Depth(near=1, far=9).to_values(np.array([0, np.nan, np.inf, -1, 2], np.float32).reshape(1, 5, 1))
    assert values.flatten().tolist() == [0, 0, 0, 0, 2]


def test_twelve_bits_fill_the_encoded_range_and_keep_every_level():
    modality = Image(channels=1, dtype="uint16", low=(0,), high=(4095,))
    pixels = np.arange(4096, dtype=np.uint16).reshape(64, 64, 1)
    encoded = modality.encode(modality.to_values(pixels)[None])
    assert (encoded.min().item(), encoded.max().item()) == pytest.approx((-1, 1))
    assert np.array_equal(modality.to_picture(modality.decode(encoded)[0]).pixels, pixels)


def test_only_ordinary_photos_are_jittered():
    encoded, amounts = torch.rand(1, 3, 4, 4) - 0.5, torch.full((1, 3), 0.2)
    assert not torch.allclose(Image().jitter(encoded, amounts), encoded)
    assert torch.allclose(Image().jitter(encoded, 0 * amounts), encoded, atol=1e-6)
    assert torch.equal(Image(dtype="uint16").jitter(encoded, amounts), encoded)
