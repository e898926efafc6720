"""What `init` writes can be trained, and the command line drops nothing in silence."""

import subprocess

import numpy as np
import pytest
from typer.testing import CliRunner

from fewpair.components.data.shards import read_index
from fewpair.components.errors import UserError
from fewpair.components.models.table import MODELS
from fewpair.components.training.setup import build_model
from fewpair.pipelines.cli import app
from fewpair.pipelines.commands.init import run_init
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.prepare import run_prepare
from tests.support import noise, save


def write_pairs(folder, count=30):
    for index in range(count):
        save(folder / "train/photo" / f"s{index}.png", noise(index))
        save(folder / "train/labels" / f"s{index}.png", noise(100 + index)[..., 0] % 3)
    return folder


def write_list(path, names):
    path.write_text("\n".join(names))
    return str(path)


def prepared_model(root, run="pix2pix"):
    run_prepare(workspace := Workspace(root))
    config = workspace.params.run(run)
    return build_model(MODELS[config.model], config, workspace.shards)


@pytest.mark.parametrize("by_name", [False, True])
def test_asking_for_every_pair_trains_every_pair(tmp_path, capsys, by_name):
    pairs = write_list(tmp_path / "list.txt", (f"s{i}.png" for i in range(30))) if by_name else "30"
    run_init(tmp_path / "ws", write_pairs(tmp_path / "raw"), None, pairs)
    assert "none is held out" in capsys.readouterr().err
    assert prepared_model(tmp_path / "ws").task.selection.pair_count == 30


def test_pairs_are_checked_against_the_real_hold_out(tmp_path):
    raw = write_pairs(tmp_path / "raw")
    run_init(tmp_path / "few", raw, None, "5")
    assert prepared_model(tmp_path / "few").task.selection.pair_count == 5
    shards = Workspace(tmp_path / "few").shards
    held, left = read_index(shards, "test")[0].name, len(read_index(shards, "train"))
    for pairs, message in (
        (str(left + 1), f"(?s)held out.*has {left} scenes"),
        (write_list(tmp_path / "list.txt", [held]), f"(?s)held out.*'{held}'"),
        ("31", "has 30 scenes"),
        (write_list(tmp_path / "typo.txt", ["s99"]), "'s99' is missing"),
    ):
        with pytest.raises(UserError, match=message):
            run_init(tmp_path / "ws", raw, None, pairs)
        assert not (tmp_path / "ws").exists()


def test_a_folder_called_demo_is_not_taken_for_the_demo(tmp_path):
    run_init(tmp_path, write_pairs(tmp_path / "demo", 4), None, None)
    assert prepared_model(tmp_path).task.selection.pair_count == 4


def test_pictures_with_vectors_get_a_model_that_takes_them(tmp_path):
    (tmp_path / "raw/train/text").mkdir(parents=True)
    for index in range(4):
        save(tmp_path / f"raw/train/photo/{index}.png", noise(index))
        np.save(tmp_path / f"raw/train/text/{index}.npy", noise(index, (1, 8)).astype(np.float32))
    run_init(tmp_path / "ws", tmp_path / "raw", None, None)
    assert list(Workspace(tmp_path / "ws").params.runs) == ["stackgan"]
    assert prepared_model(tmp_path / "ws", "stackgan").samplers()[0].condition == "text"


@pytest.mark.parametrize("inside", ["data/shards", "results/raw"])
def test_data_among_the_outputs_is_refused(tmp_path, inside):
    with pytest.raises(UserError, match="move the data"):
        run_init(tmp_path, write_pairs(tmp_path / inside, 2), None, None)
    assert not (tmp_path / "params.yaml").exists()


def test_a_users_files_among_the_outputs_are_refused(tmp_path):
    save(tmp_path / "results/tandem/model/mine.png", noise())
    with pytest.raises(UserError, match=r"mine\.png"):
        run_init(tmp_path, None, None, None)
    assert [path.name for path in tmp_path.iterdir()] == ["results"]


def test_state_stays_out_of_a_repository_whose_gitignore_is_kept(tmp_path):
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    (tmp_path / ".gitignore").write_text("*.log\n")
    run_init(tmp_path, None, None, None)
    status = subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path, text=True)
    assert "params.yaml" in status
    assert ".fewpair" not in status
    assert (tmp_path / ".gitignore").read_text() == "*.log\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("init ws --data a --data=b", "data.sources"),
        ("translate model in out --to a --to b", "--to may be given only once"),
        ("suggest --run a --run b", "--run may be given only once"),
        ("submit --address a --status --stop", "stand alone"),
        ("submit --address a --stop main", "stand alone"),
    ],
)
def test_no_option_is_dropped(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        CliRunner().invoke(app, line, catch_exceptions=False)
