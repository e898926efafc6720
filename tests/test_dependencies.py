"""Each dependency has a lower bound, and the versions that the tests run on meet it."""

import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
REQUIREMENTS = {requirement.name: requirement for requirement in map(Requirement, PROJECT["dependencies"])}


@pytest.mark.parametrize("name", REQUIREMENTS)
def test_a_dependency_has_a_lower_bound_that_is_met(name):
    specifier = REQUIREMENTS[name].specifier
    assert ">=" in {clause.operator for clause in specifier}
    assert version(name) in specifier


def test_safetensors_is_new_enough_to_list_keys_by_offset():
    assert "0.5.3" not in REQUIREMENTS["safetensors"].specifier
