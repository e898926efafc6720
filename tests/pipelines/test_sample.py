import numpy as np
import PIL.Image
import pytest

from fewpair import Sampler
from fewpair.components.errors import UserError
from fewpair.pipelines.commands.sample import Request, run_sample
from tests.support import tiny_training


@pytest.fixture
def sample(shards, tmp_path):
    def run(model, out="out", **request):
        tiny_training(shards, model).best.save(tmp_path / "model")
        run_sample(tmp_path / "model", tmp_path / out, Request(**request), "cpu")
        names = sorted(path.relative_to(tmp_path / out).as_posix() for path in (tmp_path / out).rglob("*.png"))
        return names, np.load(tmp_path / out / "codes.npz")

    return run


def test_draws_follow_the_seed(sample):
    (names, first), (_, again), (_, other) = (sample("dcgan", out, count=2, seed=len(out)) for out in ("a", "b", "cc"))
    assert names == ["00000.png", "00001.png"]
    assert (first["codes"] == again["codes"]).all()
    assert (first["codes"] != other["codes"]).all()


def test_images_get_their_codes_and_reconstructions(sample, streets, tmp_path):
    _, saved = sample("vae", images=streets / "test/photo")
    sampler = Sampler.load(tmp_path / "model", "cpu")
    assert (saved["codes"][2] == sampler.encode(saved["files"][2])).all()
    assert (np.array(PIL.Image.open(tmp_path / "out/00002.png")) == sampler.decode(saved["codes"][2])["photo"]).all()


def test_interpolations_lie_between_the_codes(sample):
    assert sample("vae", count=2, between=2)[0] == ["00000-000.png", "00000-001.png", "00000-002.png", "00001-000.png"]


def test_an_attribute_moves_codes_from_one_folder_to_the_other(sample, streets):
    val, test = streets / "val/photo", streets / "test/photo"
    moved, wanted = sample("ae", "a", images=val, plus=test, minus=val)[1], sample("ae", "b", images=test)[1]
    np.testing.assert_allclose(moved["codes"].mean(0), wanted["codes"].mean(0), atol=1e-6)


def test_cogan_gives_both_modalities_and_stackgan_takes_conditions(sample, streets):
    assert sample("cogan", "a", count=1)[0] == ["labels/00000.png", "photo/00000.png"]
    assert len(sample("stackgan", "b", count=6, given=streets / "test/labels")[0]) == 6


@pytest.mark.parametrize(
    ("model", "request_", "message"),
    [
        ("pix2pix", {}, "use `fewpair translate`"),
        ("ae", {}, "no prior"),
        ("gan", {"images": "test/photo"}, "no encoder"),
        ("stackgan", {}, "takes labels as its condition"),
        ("vae", {"plus": "test/photo"}, "both --plus and --minus"),
        ("vae", {"images": "nowhere"}, "neither a picture nor a folder"),
        ("vae", {"out": "model"}, "not empty"),
    ],
)
def test_what_a_model_cannot_do_is_refused(sample, streets, model, request_, message):
    with pytest.raises(UserError, match=message):
        sample(model, **{key: value if key == "out" else streets / value for key, value in request_.items()})
