"""What users stored with an earlier release must still open. Never write these files again: add a folder instead."""

from pathlib import Path

import numpy as np
import pytest

from fewpair import Translator
from fewpair.components.data.store import Store
from tests.support import tiny_training

FOLDER = Path(__file__).parents[1] / "stored" / "format1"
SETTINGS = {
    "hybrid": {"generator": {"width": 2, "levels": 1, "blocks": 1}, "critic": {"width": 1, "levels": 1}, "pool": 1},
    "pix2pix": {"modalities": ["photo", "depth"], "generator": {"width": 2, "norm": "batch"}},
}


@pytest.mark.parametrize("name", SETTINGS)
def test_stored_models_give_their_outputs_on_stored_shards(name):
    translator, expected = Translator.load(FOLDER / name, "cpu"), np.load(FOLDER / "outputs.npz")
    for route in translator.description.routes:
        output = translator.predict(route, Store(FOLDER / "shards", "val").stack([0], route.source))
        assert np.isclose(output.numpy(), expected[f"{name}-{route.name}"], rtol=1e-3).mean() > 0.99


def test_a_stored_checkpoint_resumes():
    training = tiny_training(FOLDER / "shards", **SETTINGS["hybrid"])
    training.load(FOLDER / "checkpoint")
    assert [report.step for report in training.run()] == [3, 4]
