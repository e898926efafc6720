"""What users stored with an earlier release must still open. Never write these files again: add a folder instead."""

from pathlib import Path

import numpy as np
import pytest
import torch

from fewpair import Sampler, Translator
from fewpair.components.data.store import Store
from tests.support import tiny_training

FOLDER = Path(__file__).parents[1] / "stored" / "format1"
HYBRID = {"generator": {"width": 2, "levels": 1, "blocks": 1}, "critic": {"width": 1, "levels": 1}, "pool": 1}


@pytest.mark.parametrize(
    "folder", [path.parent for path in sorted(FOLDER.parent.glob("*/*/model.json"))], ids=lambda p: p.name
)
def test_stored_models_give_their_outputs_on_stored_shards(folder):
    translator, expected = Translator.load(folder, "cpu"), np.load(folder.with_name("outputs.npz"))
    description, store = translator.description, Store(FOLDER / "shards", "val", translator.description.size)
    outputs = {route.name: translator.predict(route, store.stack([0], route.source)) for route in description.routes}
    for sampler in description.samplers:
        given = sampler.condition and store.stack([0], sampler.condition)
        outputs[sampler.name] = Sampler(translator).generate(sampler, torch.ones(1, sampler.network.latent), given)
    assert {f"{folder.name}-{name}" for name in outputs} == {
        key for key in expected if key.startswith(f"{folder.name}-")
    }
    for name, output in outputs.items():
        assert np.isclose(output.numpy(), expected[f"{folder.name}-{name}"], rtol=1e-3).mean() > 0.98


def test_a_stored_checkpoint_resumes():
    training = tiny_training(FOLDER / "shards", **HYBRID)
    training.load(FOLDER / "checkpoint")
    assert [report.step for report in training.run()] == [3, 4]
