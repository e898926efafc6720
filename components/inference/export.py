"""A route as an ONNX graph, from the pixels of the user's files to the pixels of theirs."""

import copy
import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from ..backbones.frozen import FrozenBackbone
from ..errors import UserError
from .description import Description, SavedRoute
from .translator import Translator, run_padded

OPSET = 20


class _Whole(nn.Module):
    def __init__(self, translator: Translator, route: SavedRoute) -> None:
        super().__init__()
        self._description, self._route = translator.description, route
        self._source, self._target = (self._description.modalities[name] for name in (route.source, route.target))
        network = translator.networks[route.name]
        backbones = {id(part): part.portable() for part in network.modules() if isinstance(part, FrozenBackbone)}
        self.network = copy.deepcopy(network, backbones).cpu().to(memory_format=torch.contiguous_format)

    def forward(self, pixels: Tensor) -> Tensor:
        size, description = pixels.shape[1:3], self._description
        working = description.at_scale(size) if description.native else description.size
        values = self._source.from_tensor(pixels.permute(0, 3, 1, 2), working)
        output = run_padded(self.network, self._route, self._source.encode(values))
        output = nn.functional.interpolate(output, size, mode="bilinear", antialias=True)
        return self._target.to_tensor(self._target.decode(output)).permute(0, 2, 3, 1)


def check_exportable(description: Description, route: SavedRoute) -> None:
    if route.fixed:
        raise UserError(f"{description.model} takes images of one size, so it cannot be exported")


def export(translator: Translator, route: SavedRoute, path: Path) -> None:
    description = translator.description
    check_exportable(description, route)
    whole, source = _Whole(translator, route).eval(), description.modalities[route.source]
    blank = source.to_tensor(
        source.decode(torch.zeros(2, source.encoded_channels, *(3 * side + 5 for side in description.size)))
    )
    example = blank.permute(0, 2, 3, 1).contiguous()
    whole(example[:1, : description.size[0], : description.size[1]])  # Tables are made on first use, not while tracing.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            whole,
            (example,),
            path,
            input_names=["input"],
            output_names=["output"],
            dynamic_shapes=({0: "batch", 1: "height", 2: "width"},),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )
