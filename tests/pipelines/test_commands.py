import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import fewpair
from fewpair.components.data.shards import Manifest
from fewpair.components.errors import UserError
from fewpair.pipelines.commands.catalogue import run_models
from fewpair.pipelines.commands.init import run_init
from fewpair.pipelines.commands.suggest import run_suggest
from fewpair.pipelines.commands.translate import Options, run_translate
from fewpair.pipelines.console import redact
from fewpair.pipelines.ray.versions import compare, versions
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.prepare import run_prepare
from tests.pipelines.support import edit_params, make_workspace, run
from tests.support import TINY, noise, save, save_geotiff, tiny_training


def test_help_imports_nothing_heavy():
    code = "import sys, fewpair.pipelines.cli; print({'torch', 'ray', 'mlflow', 'pydantic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_an_error_is_one_line_and_a_status(tmp_path):
    assert run(tmp_path, "fewpair", "prepare", fails=True).startswith("Error: there is no params.yaml")


def test_models_lists_each_lambda(capsys):
    run_models()
    assert "adversarial 1, paired 100" in capsys.readouterr().out


def test_init_reads_the_kinds_off_the_data_and_overwrites_nothing(streets, tmp_path):
    run_init(tmp_path, streets, None, "5")
    params = Workspace(tmp_path).params
    assert {name: kind.kind for name, kind in params.data.modalities.items()} == {
        "photo": "image",
        "labels": "labels",
        "depth": "depth",
    }
    assert params.data.modalities["labels"].ignore == (255,)
    assert {(run.model, run.pairs) for run in params.runs.values()} == {
        *((model, 5) for model in ("tandem", "hybrid", "pix2pix", "multimodal")),
        ("cyclegan", 0),
    }
    (tmp_path / "params.yaml").write_text("mine")
    run_init(tmp_path, None, None, None)
    with pytest.raises(UserError, match="overwrites nothing"):
        run_init(tmp_path, streets, None, None)
    assert (tmp_path / "params.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "ignore", "classes", "groups"),
    [
        ("camvid", "11", 11, {"labels+photo": 367}),
        ("facades", None, 12, {"labels+photo": 268}),
        ("nyuv2", "0", 13, {"depth+labels+photo": 795}),
    ],
)
def test_init_and_prepare_take_real_data(real_data, tmp_path, name, ignore, classes, groups):
    run_init(tmp_path, real_data / name, ignore, None)
    run_prepare(workspace := Workspace(tmp_path))
    manifest = Manifest.load(workspace.shards)
    assert (manifest.modalities["labels"].encoded_channels, manifest.splits["train"].groups) == (classes, groups)


def test_a_failed_prepare_leaves_the_old_shards(streets, tmp_path):
    save(tmp_path / "raw/photo/a.png", noise())
    run_prepare(Workspace(make_workspace(tmp_path / "ws", streets, runs := {"main": {"model": "hybrid", **TINY}})))
    with pytest.raises(UserError, match="no training scene"):
        run_prepare(Workspace(make_workspace(tmp_path / "ws", tmp_path / "raw", runs)))
    assert Manifest.load(tmp_path / "ws/data/shards").splits["train"].groups == {"depth+labels+photo": 12}


@pytest.fixture
def translate(shards, tmp_path):
    tiny_training(shards, "pix2pix", modalities=["photo", "depth"]).best.save(tmp_path / "model")
    return lambda given, out, colour=False: run_translate(
        tmp_path / "model", tmp_path / given, tmp_path / out, Options(colour=colour, device="cpu")
    )


def test_translate_finishes_the_readable_files_and_reports_the_rest(translate, tmp_path):
    save(tmp_path / "in/city/b.1.jpg", noise(0, (20, 30, 3)))
    (tmp_path / "in/a.png").touch()
    with pytest.raises(UserError, match=r"a\.png cannot be read"):
        translate("in", "out")
    depth = np.array(PIL.Image.open(tmp_path / "out/city/b.1.png"))
    assert (depth.shape, depth.dtype) == ((20, 30), np.uint16)
    translate("in/city/b.1.jpg", "look.jpg", colour=True)
    assert PIL.Image.open(tmp_path / "look.jpg").mode == "RGB"


@pytest.mark.parametrize(
    ("given", "out", "message"),
    [
        ("in/a.png", "in/a.png", "would be overwritten"),
        ("in/a.png", "in", "would be overwritten"),
        ("in", "in/out", "within the input folder"),
        ("in", "out", "same output name"),
        ("in/a.png", "out.jpg", "would not hold this output exactly"),
    ],
)
def test_translate_loses_nothing(translate, tmp_path, given, out, message):
    files = [save(tmp_path / "in" / name, noise()) for name in ("a.png", "a.jpg")]
    before = [file.read_bytes() for file in files]
    with pytest.raises(UserError, match=message):
        translate(given, out)
    assert [file.read_bytes() for file in files] == before


def test_credentials_in_a_url_are_hidden():
    assert redact("see http://me:p@ss@host/x and s3://key:a/b@bucket") == "see http://***@host/x and s3://***@bucket"


def test_a_job_names_missing_packages_on_a_node_that_has_only_the_standard_library(tmp_path):
    (spec := tmp_path / "job.json").write_text(json.dumps({"versions": versions()}))
    code = "import sys; from fewpair.pipelines.commands.job import main; main(sys.argv[1])"
    repository = Path(fewpair.__file__).parents[1]
    job = subprocess.run([sys.executable, "-S", "-c", code, spec], cwd=repository, capture_output=True, text=True)
    assert job.returncode == 1
    assert job.stderr.startswith("Error: the job cannot run on the head node: torch is missing there")


def test_mismatched_versions_are_named():
    node = {name: found for name, found in versions().items() if name != "timm"} | {"torch": "1.0"}
    assert compare(versions(), versions()) is None
    assert "torch is 1.0 there" in compare(versions(), node)
    assert "timm is missing there" in compare(versions(), node)


@pytest.mark.slow
def test_suggestions_come_before_any_training_and_serve_as_pairs(streets, tmp_path):
    run_prepare(Workspace(make_workspace(tmp_path, streets, {"main": {"model": "hybrid", **TINY}})))
    run_suggest(Workspace(tmp_path), 3, None, None, None)
    assert PIL.Image.open(tmp_path / "results/suggested.sheet.png").width > 300
    listed, sheet = tmp_path / "results/suggested.txt", tmp_path / "results/suggested.sheet.png"
    run_suggest(Workspace(tmp_path), 2, None, None, None)
    for edited in (listed, sheet):
        edited.write_bytes(mine := edited.read_bytes() + b"train00\n")
        with pytest.raises(UserError, match="--overwrite"):
            run_suggest(Workspace(tmp_path), 3, None, None, None)
        assert edited.read_bytes() == mine
        run_suggest(Workspace(tmp_path), 3, None, None, None, True)
    with pytest.raises(UserError, match="is an input"):
        run_suggest(Workspace(tmp_path), 3, None, None, tmp_path / "params.yaml", True)
    edit_params(tmp_path, {"runs": {"main": {"pairs": "results/suggested.txt"}}})
    assert len(set(Workspace(tmp_path).params.runs["main"].pairs)) == 3
    for overwrite in (False, True):
        with pytest.raises(UserError, match="name a new file"):
            run_suggest(Workspace(tmp_path), 3, None, None, None, overwrite)
    with pytest.raises(UserError, match="there are 12 'photo' images"):
        run_suggest(Workspace(tmp_path), 13, None, None, tmp_path / "more.txt")


def test_a_geotiff_keeps_its_place_on_earth_and_its_gaps(translate, tmp_path):
    pixels = noise(0, (20, 30, 3)) | 1
    pixels[:5] = 0
    save_geotiff(tmp_path / "in/a.tiff", pixels, 0)
    translate("in", "out")
    with tifffile.TiffFile(tmp_path / "in/a.tiff") as given, tifffile.TiffFile(tmp_path / "out/a.tif") as written:
        assert written.geotiff_metadata == given.geotiff_metadata
        assert written.geotiff_metadata["ModelTiepoint"][3] == 4e5
        assert ((written.asarray() == written.pages.first.nodata) == (pixels[..., 0] == 0)).all()


@pytest.mark.slow
def test_a_hundred_megapixels_are_translated_in_under_4_gb(shards, tmp_path):
    translator = tiny_training(shards, "pix2pix", modalities=["depth", "photo"]).best
    translator.description = translator.description.model_copy(
        update={"native": True, "size": (256, 256), "originals": None}
    )
    translator.save(tmp_path / "model")
    tifffile.imwrite(tmp_path / "in.tif", np.full((10_000, 10_000), 2000, np.uint16))
    # A child's `ru_maxrss` starts at its parent's, and VmHWM does not.
    code = "from fewpair.pipelines.cli import main\ntry: main()\nfinally: print(open('/proc/self/status').read())"
    status = run(tmp_path, "python", "-c", code, "translate", "model", "in.tif", "out.tif")
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) < 4 * 2**20
    with tifffile.TiffFile(tmp_path / "out.tif") as written:
        assert written.series[0].shape == (10_000, 10_000, 3)
