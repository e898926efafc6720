import numpy as np
import onnxruntime
import PIL.Image
import pytest

from fewpair.components.errors import UserError
from fewpair.components.inference.export import export
from tests.support import tiny_training

onnxruntime.disable_telemetry_events()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source", "target", "native"),
    [
        ("tandem", "photo", "labels", False),
        ("tandem", "photo", "depth", True),
        ("tandem", "labels", "photo", False),
        ("hybrid", "depth", "photo", True),
        ("pix2pix", "photo", "depth", False),
        ("cyclegan", "labels", "photo", False),
        ("multimodal", "depth", "labels", False),
    ],
)
def test_onnx_runtime_gives_what_pytorch_gives_at_two_sizes(
    shards, streets, tmp_path, monkeypatch, name, source, target, native
):
    monkeypatch.setattr("fewpair.components.backbones.frozen.uses_bf16", lambda _: False)
    settings = {"backbones": source == "photo"} if name == "tandem" else {}
    training = tiny_training(
        shards, name, modalities=[source, target], pairs=4, select="last", validations=1, **settings
    )
    list(training.run())
    translator = training.best
    translator.description = translator.description.model_copy(update={"native": native})
    export(translator, translator.route(source), tmp_path / "route.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "route.onnx")
    dtype = {"photo": np.uint8, "labels": np.int32, "depth": np.float32}[source]
    share = 0.9 if target == "labels" else 0.98  # After four steps classes are nearly tied, and rounding settles them.
    for count, size in ((1, (32, 32)), (3, (27, 21) if native else (50, 41))):
        paths = sorted((streets / "test" / source).iterdir())[:count]
        images = [np.atleast_3d(PIL.Image.open(path).resize(size, PIL.Image.Resampling.NEAREST)) for path in paths]
        (outputs,) = session.run(None, {"input": np.stack(images).astype(dtype)})
        expected = np.stack([np.atleast_3d(translator.translate(image, source)) for image in images])
        assert outputs.shape == expected.shape
        assert len(np.unique(expected)) > 1
        assert np.isclose(outputs, expected, rtol=0.02, atol=1 if target == "photo" else 0).mean() > share


def test_a_model_of_one_size_says_that_it_cannot_be_exported(shards, tmp_path):
    translator = tiny_training(shards, "mae").best
    with pytest.raises(UserError, match="cannot be exported"):
        export(translator, translator.route("photo"), tmp_path / "route.onnx")
