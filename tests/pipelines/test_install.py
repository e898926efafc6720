"""The README's commands and an upgrade, from a wheel or from git, in an environment away from the checkout."""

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

from tests.pipelines.support import run, stages_run, write_params

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[2]


def install(folder, from_git):
    """A new environment's bin folder. It borrows the dependencies from this one."""
    source, home = folder / "source", folder / "an environment"
    for name in ("components", "pipelines", "fewpair"):
        shutil.copytree(CHECKOUT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "dvc.yaml", "params.yaml"):
        shutil.copy(CHECKOUT / name, source)
    venv.create(home, symlinks=True)
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(site.getsitepackages()[0])
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index", "--no-build-isolation"]
    if from_git:
        git = ["git", "-C", source, "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
        for arguments in (["init"], ["add", "."], ["commit", "--message", "All"]):
            subprocess.run([*git, *arguments], check=True, capture_output=True)
        package = f"git+{source.as_uri()}"
    else:
        subprocess.run([*pip, "wheel", *offline, "--wheel-dir", folder, source], check=True)
        (package,) = folder.glob("*.whl")
    subprocess.run(
        [*pip, "--python", home / "bin/python", "install", "--ignore-installed", *offline, package], check=True
    )
    shutil.rmtree(source)
    return home / "bin"


def test_an_install_from_git_runs_and_an_upgrade_reruns_what_it_reaches(moved, tmp_path):
    installed = install(tmp_path, from_git=True)
    run(moved, installed / "fewpair", "init", ".")
    assert stages_run(run(moved, installed / "python", "-m", "dvc", "repro")) == set()
    (titles,) = installed.parent.glob("lib/*/site-packages/fewpair/pipelines/stages/report/titles.py")
    titles.write_text(titles.read_text().replace(" → ", " into "))
    assert stages_run(run(moved, installed / "python", "-m", "dvc", "repro")) == {"report"}
    assert "photo into labels" in (moved / "results/report.html").read_text()


def test_the_readmes_commands_work(streets, tmp_path):
    installed = install(tmp_path, from_git=False)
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
