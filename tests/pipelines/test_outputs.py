"""`translate` and `export` replace only their own earlier outputs, unedited."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fewpair.components.errors import UserError
from fewpair.pipelines.commands.export import run_export
from fewpair.pipelines.commands.translate import Options, run_translate
from fewpair.pipelines.files.outputs import Outputs, record_of
from tests.support import noise, save

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "inputs/photo", "in")


def translate(given="in", out="out", model="tandem", **options):
    run_translate(STORED / "format2" / model, Path(given), Path(out), Options(source="photo", device="cpu", **options))


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(message, action=translate, **options):
    before = everything()
    with pytest.raises(UserError, match=message):
        action(**options)
    assert everything() == before


def test_the_users_labels_are_replaced_only_with_overwrite():
    mine = save(Path("out/1.png"), noise()).read_bytes()
    assert_refused(r"--overwrite:\s+out/1\.png")
    translate(overwrite=True)
    assert Path("out/1.png").read_bytes() != mine
    assert {path.name for path in Path("out").iterdir()} == {"0.png", "1.png"}


def test_earlier_outputs_are_replaced_until_they_are_edited_or_moved():
    translate()
    first = Path("out/0.png").read_bytes()
    translate(model="pix2pix")
    assert Path("out/0.png").read_bytes() != first
    shutil.copytree("out", "accepted")
    assert_refused(r"accepted/0\.png", out="accepted")
    save(Path("out/1.png"), noise())
    assert_refused(r"--overwrite:\s+out/1\.png")


def test_outputs_are_written_with_no_home_to_record_them_in(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", os.devnull)
    translate()
    assert_refused("--overwrite")


@pytest.mark.parametrize("name", ["1.tif", "1.npy", "1.PNG"])
def test_predictions_do_not_go_beside_the_users_labels_under_another_extension(name):
    Path("out").mkdir()
    Path("out", name).write_bytes(b"mine")
    assert_refused(name)


def test_an_output_may_lie_beside_its_own_input_and_beside_earlier_outputs():
    for out in ("in/0.tif", "in/0.tiff"):
        translate("in/0.png", out)
        assert Path(out).is_file()


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_nothing_is_written_through_a_link(link):
    mine = save(Path("mine.png").resolve(), noise())
    content = mine.read_bytes()
    Path("out").mkdir()
    link(Path("out/0.png"), mine)
    assert_refused("--overwrite")
    translate(overwrite=True)
    assert mine.read_bytes() == content != Path("out/0.png").read_bytes()

    Path("out/0.png").unlink()
    link(Path("out/0.png"), Path("in/1.png").resolve())
    assert_refused("is an input", overwrite=True)


def test_a_broken_link_a_folder_and_a_file_in_the_way_are_refused():
    Path("out").mkdir()
    Path("out/0.png").symlink_to("../elsewhere.png")
    assert_refused("--overwrite")
    Path("out/1.png").mkdir()
    assert_refused("is a folder", overwrite=True)
    Path("notes").write_text("mine")
    assert_refused("is not a folder", out="notes/deeper", overwrite=True)


def test_a_failed_write_or_an_edit_during_the_run_keeps_the_file():
    translate()
    path = Path("out/0.png")
    before = everything()

    def fill_the_disk():
        with Outputs([path], [], False) as outputs, outputs.writing(path) as fresh:
            fresh.write_bytes(b"half")
            raise OSError("full")

    with pytest.raises(OSError, match="full"):
        fill_the_disk()
    assert everything() == before

    with Outputs([path], [], False) as outputs:
        path.write_bytes(b"corrected")
        with pytest.raises(UserError, match="was changed"), outputs.writing(path) as fresh:
            fresh.write_bytes(b"new")
    assert path.read_bytes() == b"corrected"


KILLED = """
import os, signal, sys
from pathlib import Path
from fewpair.pipelines.files.outputs import Outputs

def replace(source, destination):
    if sys.argv[1] == "after":
        os.replace(source, destination)
    os.kill(os.getpid(), signal.SIGKILL)

Path.replace, path = replace, Path("out/0.png")
with Outputs([path], [], False) as outputs, outputs.writing(path) as fresh:
    fresh.write_bytes(b"second")
"""


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_killed_command_can_be_run_again(moment):
    translate()
    first = Path("out/0.png").read_bytes()
    assert subprocess.run([sys.executable, "-c", KILLED, moment]).returncode == -signal.SIGKILL
    assert Path("out/0.png").read_bytes() == (first if moment == "before" else b"second")
    translate()
    assert {path.name for path in Path("out").iterdir()} == {"0.png", "1.png"}


def test_a_damaged_line_in_the_record_costs_no_other():
    translate("in/0.png")
    with record_of(Path("out")).open("ab") as record:
        record.write(b'\n[[], 1]\n7\n\xff\n["1.pn')
    translate()
    translate(model="pix2pix")


@pytest.mark.slow
def test_export_follows_the_same_rule():
    def export(source=None, overwrite=False):
        run_export(STORED / "format2/tandem", Path("onnx"), source, None, overwrite)

    Path("onnx").mkdir()
    (path := Path("onnx/labels_to_photo.onnx")).write_bytes(b"mine")
    assert_refused("--overwrite", export)
    export("labels", overwrite=True)
    assert path.stat().st_size > 1000
    export("labels")


@pytest.mark.parametrize(
    ("options", "message"), [({"seed": 1}, "would change nothing"), ({"whole": True, "tiles": True}, "not both")]
)
def test_options_that_cannot_work_are_refused_before_any_work(options, message):
    assert_refused(message, **options)
