import json
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from fewpair.components.data.augment import AugmentConfig
from fewpair.components.data.config import DataConfig
from fewpair.components.errors import UserError
from fewpair.components.models.config import MAX_SEED
from fewpair.components.models.table import MODELS
from fewpair.pipelines.commands.init import run_init
from fewpair.pipelines.settings.params import Compute, Params
from fewpair.pipelines.settings.sweep import SweepConfig
from fewpair.pipelines.settings.yaml_file import read_yaml
from tests.support import tiny_training

CLEAN = """\
data:
  path: demo
  modalities:
    photo: {kind: image}
    labels: {kind: labels}
runs:
  main:
    model: hybrid
    modalities: [photo, labels]
    lr: 0.0002
"""


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "params.yaml").write_bytes(text.encode(encoding))
    return Params.load(tmp_path)


def test_the_shipped_files_load():
    root = Path(__file__).parents[2]
    assert Params.load(root).sweep.settings.lambdas


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.replace("0.0002", "2e-4"), CLEAN + "compute:\nsweep:\n"],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    assert load(tmp_path, text) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lr:", "step:", "runs.main: unknown key 'step'; did you mean 'steps'"),
        ("hybrid", "hybird", "runs.main.model: .* did you mean 'hybrid'"),
        ("[photo, labels]", "[photo, label]", "runs.main.modalities: .* did you mean 'labels'"),
        ("[photo, labels]", "[photo]", "takes two modalities"),
        ("lr: 0.0002", "lr: fast", "runs.main.lr: .*not 'fast'"),
        ("lr: 0.0002", "pairs: -1", "runs.main.pairs: expected"),
        ("lr: 0.0002", "pairs: list.txt", "runs.main.pairs: .*no file .*list.txt"),
        ("lr: 0.0002", "model: pix2pix", "line 10: found duplicate key"),
        ("    lr", "\tlr", "line 10"),
        ("model: ", "model:\xa0", "no-break spaces"),
        ("kind: image", "kind: photo", "data.modalities.photo: .*'image', 'labels', 'depth'"),
        ("  main:", "  a;b:", "may hold only letters"),
        ("  main:", "  sweep:", "another name"),
        ("runs:", "sweep: {run: mian}\nruns:", "sweep.run: .* did you mean 'main'"),
        ("runs:", "sweep: {run: main, lambdas: {cycel: [1]}}\nruns:", "sweep.lambdas: .* did you mean 'cycle'"),
        ("runs:", "sweep: {run: main, lambdas: {cycle: {low: 2, high: 1}}}\nruns:", "`low` must be below `high`"),
        (CLEAN, "", "expected keys and values"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message) as raised:
        load(tmp_path, CLEAN.replace(old, new))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "schema", [DataConfig, Compute, SweepConfig, AugmentConfig, *(m.schema for m in MODELS.values())]
)
def test_the_manual_names_every_setting(schema):
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    assert [key for key in schema.known_keys() if f"`{key}`" not in manual] == []


def bomb(levels):
    return "[&a0 [x, x, x]" + "".join(f", &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, levels)) + "]"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("[" * 5000 + "]" * 5000, "line 10: values are nested"),
        ("{a: " * 5000 + "}" * 5000, "nested"),
        ("[&a0 []" + "".join(f", &a{i} [*a{i - 1}]" for i in range(1, 2000)) + "]", "nested"),
        (bomb(30), "aliases expand"),
        ("[&a0 {x: 1}" + "".join(f", &a{i} {{<<: [{f'*a{i - 1},' * 9}]}}" for i in range(1, 12)) + "]", "aliases"),
        ("&a [*a]", "holds it"),
        (bomb(5), "expected .height, width"),
        (f"'{'x' * 50_000}'", "expected .height, width"),
        ("0x" + "f" * 9000, "must be in quotes"),
        ("2030-13-45", "month"),
        ("{a: 1, a: '" + "x" * 50_000 + "'}", "duplicate key"),
    ],
    ids=lambda value: value[:12],
)
def test_outsized_yaml_gets_a_short_refusal(tmp_path, value, message):
    with pytest.raises(UserError, match=message) as raised:
        load(tmp_path, CLEAN.replace("lr: 0.0002", f"size: {value}"))
    assert len(str(raised.value)) < 400


def test_anchors_and_merge_keys_work(tmp_path):
    copies = "".join(f"  copy{seed}: {{<<: *main, seed: {seed}}}\n" for seed in range(100))
    runs = load(tmp_path, CLEAN.replace("  main:", "  main: &main") + copies).runs
    assert runs["copy99"] == runs["main"].changed({"seed": 99})


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.recursive(st.integers() | st.text("ab*&: ["), lambda inner: st.lists(inner, max_size=3), max_leaves=12))
def test_ordinary_yaml_reads_back_whole(tmp_path_factory, value):
    path, shared = tmp_path_factory.getbasetemp() / "any.yaml", [value]
    YAML(typ="safe", pure=True).dump({"first": shared, "alias": shared}, path)
    assert read_yaml(path) == {"first": shared, "alias": shared}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lr: 0.0002", "validations: 1000000000000", "`validations` may be 1,000,000 at most"),
        ("lr: 0.0002", "size: 1000000", "`size` may be 8,192 at most"),
        ("lr: 0.0002", "seed: 20270102183000000", "`seed` may be"),
        ("lr: 0.0002", "generator: {width: 1000000}", "`generator.width` may be"),
        ("lr: 0.0002", "generator: {blocks: 1000000}", "`generator.blocks` may be"),
        ("lr: 0.0002", "augment: {zoom: 1.0e+30}", "`augment.zoom` may be"),
        ("lr: 0.0002", "lr: 1.0e+300", "`lr` may be"),
        ("runs:", "compute: {cache_gb: 1.0e+308}\nruns:", "compute.cache_gb"),
        ("runs:", "sweep: {run: main, seeds: [1, 20270102183000000]}\nruns:", "sweep.seeds: a seed may be"),
        ("runs:", "sweep: {run: main, settings: {size: 1000000}}\nruns:", "sweep.settings: `size` may be"),
        ("  main:", f"  {'深' * 90}:", "shorten it"),
        ("  main:", "  Main: {model: hybrid, modalities: [photo, labels]}\n  main:", "'Main' and 'main' are one name"),
        ("    photo:", "    Photo: {kind: image}\n    photo:", "'Photo' and 'photo' are one name"),
    ],
    ids=lambda value: value[:30],
)
def test_settings_that_cannot_work_are_refused(tmp_path, old, new, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, CLEAN.replace(old, new))


def test_the_largest_seed_trains(shards):
    assert list(tiny_training(shards, "pix2pix", seed=MAX_SEED, steps=1, validations=1).run())[-1].step == 1


def test_a_sweeps_epochs_displace_the_runs_steps(tmp_path):
    swept = load(tmp_path, CLEAN + "    steps: 600\nsweep: {run: main, settings: {epochs: 2}}\n").sweep.runs["main"]
    assert (swept.steps, swept.epochs) == (None, 2)


@pytest.mark.parametrize(
    ("model", "names", "message"),
    [
        ("multimodal", ["a", "a_to_b", "b_to_c", "c"], "would have the same name"),
        ("cyclegan", ["a", "a_to_a"], "would have the same name"),
        ("vae", ["noise"], "its random input"),
        ("cyclegan", ["noise", "signal_to_noise"], None),
    ],
)
def test_modality_names_are_refused_only_if_routes_collide(tmp_path, model, names, message):
    data = {"path": "raw", "modalities": {name: {"kind": "image"} for name in names}}
    with pytest.raises(UserError, match=message) if message else nullcontext():
        load(tmp_path, json.dumps({"data": data, "runs": {"main": {"model": model, "modalities": names}}}))


NOT_TEXT = ["10", "0", "010", "0x1F", "true", "null", "1e3", "2027-01-02", "1_000"]


@pytest.mark.parametrize("name", NOT_TEXT)
def test_a_run_name_that_dvc_would_skip_is_refused(tmp_path, name):
    with pytest.raises(UserError, match="put the name in quotes"):
        load(tmp_path, CLEAN.replace("  main:", f"  {name}:"))


@pytest.mark.slow
def test_dvc_makes_stages_for_every_accepted_run_name(tmp_path):
    from dvc.repo import Repo

    names = [*(f'"{name}"' for name in NOT_TEXT), "yes", "no", "nan", "größe", "深度", "_", "1-2", "key", "train"]
    run_init(tmp_path, None, None, None)
    runs = (f"  {name}: {{model: hybrid, modalities: [photo, labels], seed: {i}}}\n" for i, name in enumerate(names))
    params = load(tmp_path, CLEAN + "".join(runs))
    with Repo(str(tmp_path)) as repo:
        stages = {stage.name: stage for stage in repo.index.stages}
        for name, config in params.runs.items():
            assert stages[f"evaluate@{name}"].cmd.endswith(f" evaluate {name}")
            assert stages[f"train@{name}"].params[0].read_params()[f"runs.{name}"].get("seed", 0) == config.seed
    assert len(params.runs) == len(names) + 1
