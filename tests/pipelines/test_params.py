from pathlib import Path

import pytest

from fewpair.components.data.augment import AugmentConfig
from fewpair.components.data.config import DataConfig
from fewpair.components.errors import UserError
from fewpair.components.models.table import MODELS
from fewpair.pipelines.params import Compute, Params
from fewpair.pipelines.sweep.config import SweepConfig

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
    assert [key for key in schema.model_fields if f"`{key}`" not in manual] == []
