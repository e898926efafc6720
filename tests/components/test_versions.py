"""A version stands for its code in fingerprints, so the same version must always give the same training."""

import json

import pytest

from fewpair.components import versions
from fewpair.components.models.table import MODELS
from tests.seeded_runs import RECORDED, RUNS, train, version_of


def test_each_version_belongs_to_a_model():
    assert versions.MODELS.keys() <= MODELS.keys()


def is_pretrained(run):
    return RUNS[run][1].get("backbones", False)


@pytest.mark.parametrize("run", [pytest.param(run, marks=[pytest.mark.slow] * is_pretrained(run)) for run in RUNS])
def test_a_version_keeps_its_seeded_losses(shards, run):
    recorded = json.loads(RECORDED.read_text())[run]
    assert recorded["version"] == version_of(run), "record the new version: python -m tests.seeded_runs"
    advice = "training has changed; if that is meant, raise its version in components/versions.py"
    tolerance = 0.02 if is_pretrained(run) else 1e-4  # A backbone runs in bf16 on the CPUs that have it.
    assert train(shards, run) == pytest.approx(recorded["results"], rel=tolerance, abs=1e-7), advice
