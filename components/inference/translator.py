"""A trained model, apart from everything that trained it. Validation, evaluation and `translate` all run through it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
import PIL.Image
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import UserError
from ..hardware import DeviceChoice, pick_device
from ..modalities.files import Picture, from_array, from_pillow, read_picture
from ..settings import parse
from ..stored import read_versioned, write_json
from .description import FORMAT, Description, SavedRoute
from .weights import load_weights, save_weights

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"

Input = str | os.PathLike[str] | PIL.Image.Image | np.ndarray


class Translator:
    """Translates along a model's routes. An image's result does not depend on what it is batched with."""

    def __init__(self, description: Description, networks: Mapping[str, nn.Module]) -> None:
        """`networks` has one for each route and sampler, by its name."""
        self.description = description
        self.networks = nn.ModuleDict(networks).eval().requires_grad_(False)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], device: DeviceChoice = "auto") -> Self:
        """Open a model folder. This runs none of the folder's content."""
        path = Path(folder, DESCRIPTION)
        if not path.is_file():
            raise UserError(f"{folder} is not a model folder: it has no {DESCRIPTION}. Try results/<run>/model")
        description = parse(Description, read_versioned(path, FORMAT), str(path))
        translator = cls(description, description.build())
        load_weights(translator.networks, path.with_name(WEIGHTS))
        translator.networks.to(pick_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
        return translator

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / DESCRIPTION, self.description.model_dump(mode="json") | {"format": FORMAT})
        save_weights(self.networks, folder / WEIGHTS)

    @property
    def device(self) -> torch.device:
        return next(self.networks.parameters()).device

    def route(self, source: str | None = None, target: str | None = None) -> SavedRoute:
        """The one route that fits. Either end may be left out if the other settles it."""
        routes = self.description.routes
        matches = [route for route in routes if source in (None, route.source) and target in (None, route.target)]
        if not routes:
            raise UserError(f"{self.description.model} only draws from noise; use `fewpair sample`")
        if len(matches) != 1:
            problem = "say which way to translate" if matches else "there is no such route"
            raise UserError(
                f"{problem}; this model goes " + ", ".join(f"from {r.source} to {r.target}" for r in routes)
            )
        return matches[0]

    def read(self, image: Input, modality: str) -> tuple[Tensor, tuple[int, int]]:
        """An image's values at the model's size, as a batch of one, and its own size."""
        kind = self.description.modalities[modality]
        pixels = kind.pixels(_open(image))
        return kind.to_values(kind.resize(pixels, self.description.size))[None], pixels.shape[:2]

    def encoded(self, modality: str, values: Tensor) -> Tensor:
        return self.description.modalities[modality].encode(values.to(self.device)).to(torch.get_default_dtype())

    @torch.no_grad()
    def predict(self, route: SavedRoute, values: Tensor, size: tuple[int, int] | None = None) -> Tensor:
        """From a batch of the source's values at the model's size, to the target's values at `size`."""
        encoded = self.encoded(route.source, values)
        height, width = encoded.shape[2:]
        padding = (0, -width % route.network.multiple, 0, -height % route.network.multiple)
        encoded = F.pad(encoded, padding, "replicate").contiguous(memory_format=torch.channels_last)
        output = self.networks[route.name](encoded)[..., :height, :width]
        return self.description.modalities[route.target].decode(resized(output, size))

    def translate_values(self, image: Input, route: SavedRoute) -> Tensor:
        """The target's values for one image, as a batch of one, at the image's own size."""
        return self.predict(route, *self.read(image, route.source))

    def translate(self, image: Input, source: str | None = None, target: str | None = None) -> np.ndarray:
        """Translate a file, a Pillow image or an array of height × width (× channels).

        The result has the input's height and width, and holds the ids, colours or units of the training files.
        """
        route = self.route(source, target)
        return self.description.modalities[route.target].to_picture(self.translate_values(image, route)[0]).array()


def resized(encoded: Tensor, size: tuple[int, int] | None) -> Tensor:
    return (
        encoded if size in (None, encoded.shape[2:]) else F.interpolate(encoded, size, mode="bilinear", antialias=True)
    )


def _open(image: Input) -> Picture:
    if isinstance(image, np.ndarray):
        return from_array(image)
    return from_pillow(image) if isinstance(image, PIL.Image.Image) else read_picture(Path(image))
