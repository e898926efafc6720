"""Upgrades of saved models that earlier releases wrote: one function for each old format."""

import copy
from typing import Any

from torch import Tensor

from ..backbones.weights import FORMAT_2_BACKBONE


def upgrade_from_format_2(
    description: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the content of `model.json` and the weights, with aliases expanded, in format 3.

    In format 2 a route had one `source`. A network's `lens` was the zoom of its backbone, and the weights of the
    backbone and its adapter lay under `sight`.
    """
    description = copy.deepcopy(description)
    description["format"] = 3
    for route in description["routes"]:
        route["sources"] = [route.pop("source")]
        network = route["network"]
        zoom = network.pop("lens", None)
        if zoom is not None:
            network["backbone"] = {"name": FORMAT_2_BACKBONE, "zoom": zoom}

    renamed = {}
    for name, tensor in tensors.items():
        name = name.replace(".sight.lens.", ".adapter.backbone.extractor.")
        name = name.replace(".sight.project.", ".adapter.project.")
        renamed[name] = tensor
    return description, renamed
