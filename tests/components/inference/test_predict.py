"""The contract of a saved model: named inputs, optional noise, and a prediction with its confidence."""

import numpy as np
import onnxruntime
import pytest
import torch

from fewpair import Sampler, Translator
from fewpair.components.data.store import Store
from fewpair.components.errors import UserError
from fewpair.components.inference.description import Description, SavedRoute
from fewpair.components.inference.export import export
from fewpair.components.modalities import Labels
from fewpair.components.networks.resnet import ResNetConfig
from fewpair.components.stored import read_json, write_json
from tests.support import noise, tiny_training

onnxruntime.disable_telemetry_events()


@pytest.fixture
def inputs(shards):
    store = Store(shards, "test")
    return {name: store.stack(range(2), name) for name in ("photo", "depth")}


@pytest.fixture
def fused(shards):
    """An untrained model from photo and depth to labels."""
    kinds = Store(shards, "test").manifest.modalities
    route = SavedRoute(sources=["photo", "depth"], target="labels", network=ResNetConfig(width=4, blocks=1))
    modalities = {name: kind.encoded_as("onehot") for name, kind in kinds.items()}
    description = Description(model="fused", size=(32, 32), originals=(32, 32), modalities=modalities, routes=[route])
    torch.manual_seed(0)
    return Translator(description, description.build())


def test_a_route_with_two_sources_is_saved_and_loaded(fused, inputs, tmp_path):
    fused.save(tmp_path)
    loaded = Translator.load(tmp_path, "cpu")
    route = loaded.route("photo,depth", "labels")
    assert read_json(tmp_path / "model.json")["routes"][0]["sources"] == ["photo", "depth"]
    in_other_order = dict(reversed(inputs.items()))
    torch.testing.assert_close(loaded.predict(route, in_other_order).encoded, fused.predict(route, inputs).encoded)


@pytest.mark.parametrize("name", ["photo", "depth"])
def test_the_prediction_depends_on_each_source(fused, inputs, name):
    changed = inputs | {name: inputs[name].flip(0)}
    assert (fused.predict(fused.route(), inputs).values != fused.predict(fused.route(), changed).values).any()


def test_tiles_of_several_sources_line_up_in_each_image_of_a_batch(fused, inputs):
    route = fused.route()
    fused.network(route).body = torch.nn.Conv2d(4, fused.description.modalities["labels"].encoded_channels, 1)
    large = {name: values.repeat(1, 1, 3, 2)[..., :83, :57] for name, values in inputs.items()}
    strips = list(fused.predict_tiled(route, large))
    whole = fused.predict(route, large)
    assert len(strips) > 2
    for part in ("encoded", "confidence"):
        stacked = torch.cat([getattr(strip, part) for strip in strips], dim=2)
        torch.testing.assert_close(torch.cat(stacked.chunk(2, dim=2)), getattr(whole, part))


def test_closing_a_tiled_prediction_early_leaves_the_model_as_it_was(fused, inputs):
    route = fused.route()
    before = fused.predict(route, inputs).encoded
    strips = fused.predict_tiled(route, {name: values.repeat(1, 1, 3, 3) for name, values in inputs.items()})
    next(strips)
    strips.close()
    assert torch.equal(fused.predict(route, inputs).encoded, before)


@pytest.mark.slow
def test_a_route_with_two_sources_is_exported(fused, inputs, tmp_path):
    route, kinds = fused.route(), fused.description.modalities
    export(fused, route, tmp_path / "route.onnx")
    pixels = {f"input_{name}": kinds[name].to_tensor(v).permute(0, 2, 3, 1).numpy() for name, v in inputs.items()}
    (output,) = onnxruntime.InferenceSession(tmp_path / "route.onnx").run(None, pixels)
    expected = kinds["labels"].to_tensor(fused.predict(route, inputs).values).permute(0, 2, 3, 1).numpy()
    assert output.shape == expected.shape
    assert len(np.unique(expected)) > 1
    assert (output == expected).mean() > 0.99


def test_inputs_and_noise_that_do_not_fit_the_route_are_refused(fused, inputs):
    route, photo = fused.route(), inputs["photo"]
    for given, given_noise, message in (
        ({"photo": photo}, None, r"takes the inputs \['photo', 'depth'\]"),
        (inputs | {"labels": photo}, None, "takes the inputs"),
        (inputs | {"photo": photo[..., :16]}, None, "same N, H and W"),
        (inputs | {"photo": photo[0]}, None, "must be"),
        (inputs, 1, "seed would change nothing"),
        (inputs, torch.zeros(2, 8), "takes no latent codes"),
    ):
        with pytest.raises(UserError, match=message):
            fused.predict(route, given, noise=given_noise)
    with pytest.raises(UserError, match="several inputs"):
        fused.translate(noise())


def test_confidence_is_the_top_class_probability_and_is_computed_only_on_use(fused, inputs, monkeypatch):
    confidence, calls = Labels.confidence, []
    monkeypatch.setattr(Labels, "confidence", lambda self, encoded: calls.append(1) or confidence(self, encoded))
    prediction = fused.predict(fused.route(), inputs, (40, 50))
    assert prediction.values.shape == (2, 1, 40, 50)
    assert not calls
    assert torch.equal(prediction.confidence, prediction.encoded.gather(1, prediction.values))
    torch.testing.assert_close(prediction.encoded.sum(1), torch.ones(2, 40, 50))


def test_a_seed_turns_dropout_on_and_depth_has_no_confidence(shards):
    translator = tiny_training(shards, "pix2pix", modalities=["photo", "depth"], generator={"levels": 6}, size=64).best
    photos = {"photo": translator.read(noise(), "photo")}
    one, again, other = (translator.predict(translator.route(), photos, noise=seed) for seed in (1, 1, 2))
    assert torch.equal(one.values, again.values)
    assert not torch.equal(one.values, other.values)
    assert one.confidence is None


def test_latent_codes_are_the_noise_of_samplers_and_auto_encoders(shards):
    translator = tiny_training(shards, "vae").best
    route, (sampler,) = translator.route(), translator.description.samplers
    photos = {"photo": translator.read(noise(), "photo")}
    codes = torch.from_numpy(Sampler(translator).encode(noise()))[None]
    reconstruction = translator.predict(route, photos).encoded
    torch.testing.assert_close(translator.predict(route, {}, noise=codes).encoded, reconstruction)
    torch.testing.assert_close(translator.predict(sampler, {}, noise=codes).encoded, reconstruction)
    with pytest.raises(UserError, match="needs latent codes"):
        translator.predict(sampler, {})
    with pytest.raises(UserError, match="not both"):
        translator.predict(route, photos, noise=codes)


@pytest.mark.parametrize(("version", "message"), [(1, "no release wrote"), (2, "damaged"), (4, "upgrade fewpair")])
def test_a_wrong_format_number_is_refused(fused, tmp_path, version, message):
    fused.save(tmp_path)
    write_json(tmp_path / "model.json", read_json(tmp_path / "model.json") | {"format": version})
    with pytest.raises(UserError, match=message):
        Translator.load(tmp_path)
