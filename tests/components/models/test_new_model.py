import re
from pathlib import Path

from fewpair.components.models.table import MODELS, resolve
from fewpair.components.training.loop import Training
from fewpair.components.training.setup import build_model
from tests.support import CPU


def test_the_manuals_example_learns(shards, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/new-model.md").read_text()
    module = {"__name__": "fewpair.components.models.regression", "__package__": "fewpair.components.models"}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], module)
    monkeypatch.setitem(MODELS, "regression", module["Regression"])
    config = resolve({"model": "regression", "modalities": ["photo", "depth"], "steps": 60, "validations": 1})
    first, *_, last = Training(build_model(MODELS["regression"], config, shards), shards, CPU).run()
    assert last.metrics["loss/direct"] < 0.7 * first.metrics["loss/direct"]
    assert {"loss/smooth", "val/photo_to_depth/rel"} <= last.metrics.keys()
