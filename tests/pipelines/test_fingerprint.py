import shutil

import pytest
from ruamel.yaml import YAML

from fewpair.pipelines.runs import code
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages import fingerprint
from tests.pipelines.support import edit_params, make_workspace
from tests.support import noise, save


@pytest.fixture
def changed_by(tmp_path, monkeypatch):
    """Which stages' fingerprints an edit changes, in a workspace with its own copy of the code."""
    package = shutil.copytree(code._ROOT, tmp_path / "code", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(code, "_ROOT", package)
    monkeypatch.setattr(fingerprint, "TEMPLATES", package / "pipelines/templates")
    save(tmp_path / "raw/photo/a.png", noise())
    both = {"modalities": ["photo", "labels"]}
    runs = {"a": {"model": "hybrid", "pairs": "../pairs.txt", **both}, "b": {"model": "pix2pix", **both}}
    root = make_workspace(tmp_path / "ws", tmp_path / "raw", runs, sweep={"run": "b", "pairs": [1, 2]})
    (tmp_path / "pairs.txt").write_text("a\n")

    def read():
        code._read.cache_clear()
        fingerprint.write_fingerprints(Workspace(root))
        return {path.name: path.read_text() for path in (root / ".fewpair/fingerprints").iterdir()}

    def compare(edit):
        before = read()
        edit(tmp_path)
        return {name for name, value in read().items() if value != before[name]}

    yield compare
    code._read.cache_clear()


@pytest.mark.parametrize(
    ("file", "addition", "stages"),
    [
        ("code/pipelines/templates/report.html", "<p>", {"report"}),
        ("code/components/models/translation/hybrid.py", "X = 1", set()),
        ("code/components/training/step.py", "X = 1", {"sweep"}),
        ("code/components/errors.py", '"""A docstring."""  # And a comment.', set()),
        ("code/components/evaluation/judge.py", "X = 1", {"judge", "evaluate", "sweep"}),
        ("code/components/metrics/table.py", "X = 1", {"judge", "evaluate", "sweep", "report"}),
        ("code/components/data/splits.py", "X = 1", {"prepare"}),
        ("code/pipelines/ray/training.py", "X = 1", set()),
        ("pairs.txt", "b", {"train-a"}),
        ("raw/photo/a.png", "x", {"prepare"}),
        ("raw/photo/notes.txt", "x", set()),
    ],
)
def test_an_edit_reaches_just_the_stages_that_read_it(changed_by, file, addition, stages):
    def append(folder):
        with (folder / file).open("a") as opened:
            opened.write(f"\n{addition}\n")

    assert changed_by(append) == stages


@pytest.mark.parametrize(
    ("changes", "stages"),
    [
        ({"runs": {"a": {"lambdas": {"cycle": 3}}}}, {"train-a"}),
        ({"runs": {"b": {"seed": 1}}}, {"train-b", "sweep"}),
        ({"runs": {"a": {"seed": 0}}, "compute": {"workers": 2, "tracking": "http://127.0.0.1:1"}}, set()),
    ],
)
def test_a_setting_reaches_just_the_stages_that_read_it(changed_by, changes, stages):
    assert changed_by(lambda folder: edit_params(folder / "ws", changes)) == stages


def test_the_order_of_the_modalities_reaches_prepare(changed_by):
    """It says which half of a side-by-side file is which."""

    def reverse(folder):
        yaml, path = YAML(), folder / "ws/params.yaml"
        params = yaml.load(path)
        params["data"]["modalities"].move_to_end("depth")
        yaml.dump(params, path)

    assert changed_by(reverse) == {"prepare"}
