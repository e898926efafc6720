"""A trained model, apart from everything that trained it. Validation, evaluation and `translate` all run through it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import PIL.Image
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..errors import UserError
from ..hardware import DeviceChoice, pick_device
from ..modalities.files import Picture, from_array, from_pillow, read_picture
from ..modalities.image import ImageConfig
from ..settings import parse
from ..stored import read_versioned, write_json
from .description import FORMAT, Description, SavedRoute
from .tiling import Window, tiled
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

    def routes(self, source: str | None = None, target: str | None = None) -> list[SavedRoute]:
        """Those that fit. If there are none, it raises an error."""
        if not (routes := self.description.routes):
            raise UserError(f"{self.description.model} only draws from noise; use `fewpair sample`")
        if not (matches := [r for r in routes if source in (None, r.source) and target in (None, r.target)]):
            raise UserError(f"there is no such route; {self._ways()}")
        return matches

    def route(self, source: str | None = None, target: str | None = None) -> SavedRoute:
        """The one route that fits. Either end may be left out if the other settles it."""
        route, *others = self.routes(source, target)
        if others:
            raise UserError(f"say which way to translate; {self._ways()}")
        return route

    def _ways(self) -> str:
        return "this model goes " + ", ".join(f"from {r.source} to {r.target}" for r in self.description.routes)

    def read(self, image: Input, modality: str) -> Tensor:
        """An image's values, stretched to the model's size, as a batch of one."""
        kind = self.description.modalities[modality]
        return kind.to_values(kind.resize(kind.pixels(_open(image)), self.description.size))[None]

    def encoded(self, modality: str, values: Tensor) -> Tensor:
        return self.description.modalities[modality].encode(values.to(self.device)).to(torch.get_default_dtype())

    @torch.no_grad()
    def _run(self, route: SavedRoute, values: Tensor) -> Tensor:
        encoded = self.encoded(route.source, values).contiguous(memory_format=torch.channels_last)
        return run_padded(self.networks[route.name], route, encoded)

    def predict(self, route: SavedRoute, values: Tensor, size: tuple[int, int] | None = None) -> Tensor:
        """From a batch of the source's values at the model's scale, to the target's values at `size`."""
        return self.description.modalities[route.target].decode(resized(self._run(route, values), size))

    def picture(
        self, image: Input, route: SavedRoute, *, whole: bool = False, seed: int | None = None, colour: bool = False
    ) -> Picture:
        """`translate`'s result as a file holds it, with the input's georeferencing. In `colour`, it is to look at."""
        description, given = self.description, _open(image)
        source, target = description.modalities[route.source], description.modalities[route.target]
        size = (pixels := source.pixels(given)).shape[:2]
        stretch = whole or not (description.native or description.is_much_larger(size))
        working = description.size if stretch else description.at_scale(size)
        if route.fixed and working != description.size:
            raise UserError(f"would go in tiles, and {description.model} takes one size alone; use --whole")
        pixels = source.resize(pixels, working)

        def run(windows: list[Window]) -> Tensor:
            return self._run(route, torch.stack([source.to_values(pixels[window]) for window in windows]))

        def render(encoded: Tensor) -> Picture:
            values = target.decode(encoded)
            return target.to_view(values) if colour else target.to_picture(values[0])

        with _dropout(self.networks, seed):
            if working[0] <= description.size[0] and working[1] <= description.size[1]:
                result = render(resized(run([(slice(None), slice(None))]), size))
            else:
                strips = [*map(render, tiled(self.networks[route.name], run, working, description.size))]
                result = strips[0]._replace(pixels=np.concatenate([strip.pixels for strip in strips]))
                result = result._replace(pixels=(ImageConfig() if colour else target).resize(result.pixels, size))
        if (missing := given.missing()) is not None and (nodata := 0 if colour else target.nodata) is not None:
            result = result._replace(pixels=np.where(missing, nodata, result.pixels), nodata=nodata)
        return result._replace(georeferencing=given.georeferencing)

    def translate(
        self,
        image: Input,
        source: str | None = None,
        target: str | None = None,
        *,
        whole: bool = False,
        seed: int | None = None,
    ) -> np.ndarray:
        """Translate a file, a Pillow image or an array of height × width (× channels).

        The result has the input's height and width, and holds the ids, colours or units of the training files. A much
        larger image than those goes in tiles, unless it is to be shrunk `whole`. A `seed` turns any dropout on.
        """
        return self.picture(image, self.route(source, target), whole=whole, seed=seed).array()


@contextmanager
def _dropout(networks: nn.Module, seed: int | None) -> Iterator[None]:
    if seed is None:
        yield
        return
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        for layer in networks.modules():
            layer.training = isinstance(layer, nn.Dropout)
        try:
            yield
        finally:
            networks.eval()


def run_padded(network: nn.Module, route: SavedRoute, encoded: Tensor) -> Tensor:
    """The network gets sides that it can take."""
    multiple, (height, width) = route.network.multiple, encoded.shape[2:]
    smallest = getattr(route.network, "smallest", multiple)
    rows, columns = (torch.sym_max((side + multiple - 1) // multiple * multiple, smallest) for side in (height, width))
    padding: Any = (0, columns - width, 0, rows - height)
    output: Tensor = network(F.pad(encoded, padding, "replicate"))
    return output.narrow(2, 0, height).narrow(3, 0, width)


def resized(encoded: Tensor, size: tuple[int, int] | None) -> Tensor:
    return (
        encoded if size in (None, encoded.shape[2:]) else F.interpolate(encoded, size, mode="bilinear", antialias=True)
    )


def _open(image: Input) -> Picture:
    if isinstance(image, np.ndarray):
        return from_array(image)
    return from_pillow(image) if isinstance(image, PIL.Image.Image) else read_picture(Path(image))
