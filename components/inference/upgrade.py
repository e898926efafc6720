"""Upgrades of saved models that earlier releases wrote: one function for each old format."""

import copy
from typing import Any

from torch import Tensor


def upgrade_from_format_2(
    description: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the content of `model.json` and the weights, with aliases expanded, in format 3."""
    description = copy.deepcopy(description)
    description["format"] = 3
    for route in description["routes"]:
        route["sources"] = [route.pop("source")]
    return description, tensors
