import numpy as np
import PIL.Image
import pytest
import torch

import fewpair
from fewpair.components.data.store import Store
from fewpair.components.errors import UserError
from tests.support import noise, tiny_training


@pytest.fixture(scope="module")
def translator(shards):
    return tiny_training(shards).best


@pytest.mark.parametrize("size", [(5, 7), (32, 32), (255, 257)])
def test_the_output_has_the_size_of_the_input(translator, size):
    labels = translator.translate(noise(0, (*size, 3)), "photo")
    assert (labels.shape, labels.dtype) == (size, np.uint8)
    assert translator.translate(labels, target="photo", tiles=True).shape == (*size, 3)
    assert translator.translate(labels, target="photo", whole=True).shape == (*size, 3)


def test_paths_images_and_arrays_agree_with_evaluation(translator, streets, shards):
    path = streets / "test/labels/test02.png"
    batch = translator.predict(
        translator.route("labels"), {"labels": Store(shards, "test").stack(range(4), "labels")}
    ).values
    for given in (path, str(path), PIL.Image.open(path), np.array(PIL.Image.open(path))):
        assert np.abs(translator.translate(given, "labels") - batch[2].permute(1, 2, 0).numpy()).max() <= 1


def test_batch_norm_and_dropout_do_not_make_results_vary(shards):
    settings = {"modalities": ["photo", "depth"], "generator": {"norm": "batch", "levels": 6}, "size": 64}
    translator = tiny_training(shards, "pix2pix", **settings).best
    photos = Store(shards, "test", (64, 64)).stack(range(4), "photo")
    torch.testing.assert_close(
        translator.predict(translator.route(), {"photo": photos}).values[:1],
        translator.predict(translator.route(), {"photo": photos[:1]}).values,
        rtol=1e-4,
        atol=0,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((noise(),), "say which way"),
        ((noise(), "depth"), "no such route; this model goes from photo to labels"),
        ((np.full((8, 8), 99, np.uint8), "labels"), "holds 99"),
        ((noise() / 255, "photo"), "trained on uint8"),
    ],
)
def test_what_cannot_be_translated_is_refused(translator, arguments, message):
    with pytest.raises(UserError, match=message):
        translator.translate(*arguments)


def test_a_damaged_model_is_refused(translator, tmp_path):
    translator.save(tmp_path)
    (tmp_path / "weights.safetensors").write_bytes((tmp_path / "weights.safetensors").read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        fewpair.Translator.load(tmp_path)
