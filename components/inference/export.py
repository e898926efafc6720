"""Export a route as an ONNX graph, from the pixels of input files to the pixels of output files."""

import logging
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import UserError
from ..modalities import Modality
from .description import Description, SavedRoute
from .prediction import Prediction, encode_inputs
from .predictor import Predictor

OPSET = 20


class _PixelsToPixels(nn.Module):
    """A route with its resizing, encoding and decoding. It takes and gives pixels (N, H, W, C), and never tiles."""

    def __init__(self, predictor: Predictor, route: SavedRoute) -> None:
        super().__init__()
        self._description, self._route = predictor.description, route
        self.network = predictor.network(route).exportable_copy()

    def forward(self, images: list[Tensor]) -> Tensor:
        """`images` has a batch for each source, in the route's order."""
        description, route = self._description, self._route
        size = images[0].shape[1:3]
        working_size = description.at_scale(size) if description.native else description.size
        inputs = {
            name: description.modalities[name].from_tensor(pixels.permute(0, 3, 1, 2), working_size)
            for name, pixels in zip(route.sources, images, strict=True)
        }
        output = self.network.run_padded(encode_inputs(description, route, inputs))
        # `resized` would compare the two sizes, which a graph cannot do while it is traced.
        output = F.interpolate(output, size, mode="bilinear", antialias=True)
        target = description.modalities[route.target]
        return target.to_tensor(Prediction(target, output).values).permute(0, 2, 3, 1)


def check_exportable(description: Description, route: SavedRoute) -> None:
    """Refuse a route whose network cannot take any size."""
    if route.has_fixed_size:
        raise UserError(f"{description.model} takes images of one size, so it cannot be exported")


def export(predictor: Predictor, route: SavedRoute, path: Path) -> None:
    """Write a route's graph. Its input is named `input`, or `input_<source>` if there are several."""
    description = predictor.description
    check_exportable(description, route)
    module = _PixelsToPixels(predictor, route).eval()
    examples = [_example_pixels(description.modalities[name], description.size) for name in route.sources]
    names = ["input"] if len(route.sources) == 1 else [f"input_{name}" for name in route.sources]

    # Lookup tables are made on first use, which must not be during tracing.
    height, width = description.size
    module([example[:1, :height, :width] for example in examples])
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (examples,),
            path,
            input_names=names,
            output_names=["output"],
            dynamic_shapes=([{0: "batch", 1: "height", 2: "width"} for _ in examples],),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )


def _example_pixels(kind: Modality, model_size: tuple[int, int]) -> Tensor:
    """Return blank pixels (2, H, W, C) to trace with, at a size that is neither the model's nor a multiple of it."""
    height, width = (3 * side + 5 for side in model_size)
    values = kind.decode(torch.zeros(2, kind.encoded_channels, height, width))
    return kind.to_tensor(values).permute(0, 2, 3, 1).contiguous()
