"""The README's commands, from a wheel in an environment of its own, away from the checkout."""

import re
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.pipelines.support import run, write_params

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[2]


@pytest.fixture
def installed(tmp_path):
    """The new environment's bin folder. It borrows the dependencies from this one."""
    source, home = tmp_path / "source", tmp_path / "an environment"
    for name in ("components", "pipelines", "fewpair"):
        shutil.copytree(CHECKOUT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "dvc.yaml", "params.yaml"):
        shutil.copy(CHECKOUT / name, source)
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "--wheel-dir", tmp_path, source], check=True)
    shutil.rmtree(source)
    venv.create(home, symlinks=True)
    subprocess.run([*pip, "--python", home / "bin/python", "install", *offline, *tmp_path.glob("*.whl")], check=True)
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    return home / "bin"


def test_the_readmes_commands_work(installed, streets, tmp_path):
    (block,) = re.findall(r"## Your own data.*?```sh\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    (folder := tmp_path / "my projects/checkout").mkdir(parents=True)
    names = {"/path/to/data": streets, "photos/": streets / "test/photo"}
    assert "an environment" in run(folder, installed / "python", "-c", "import fewpair; print(fewpair.__file__)")
    for line in block.replace("&&", "\n").splitlines():
        program, *arguments = (names.get(word, word) for word in shlex.split(line, comments=True))
        if program == "cd":
            folder /= arguments[0]
            params = YAML(typ="safe").load(folder / "params.yaml")
            params["data"]["size"], params["runs"] = 32, {"tandem": params["runs"]["tandem"] | {"steps": 4}}
            write_params(folder, params)
        elif program == "dvc":
            run(folder, installed / "python", "-m", program, *arguments)
        elif program != "source" and arguments != ["ui"]:  # The browser's test opens that.
            run(folder, installed / program, *arguments)
    assert len(list((folder / "labels").glob("*.png"))) == 4
    assert (folder / "results/report.html").is_file()
    assert (folder / "onnx/labels_to_photo.onnx").is_file()
