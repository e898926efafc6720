"""A trained model, apart from everything that trained it. Validation, evaluation and `translate` all run through it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from threading import RLock
from typing import Any, Self
from weakref import WeakKeyDictionary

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
from .nodata import with_gaps
from .resizing import resized, resized_in_strips
from .scale import PREVIEW, choose_scale, is_upright
from .tiling import Window, tiled
from .weights import load_weights, save_weights

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"

Input = str | os.PathLike[str] | PIL.Image.Image | np.ndarray | Picture

_LOCKS: WeakKeyDictionary[nn.Module, RLock] = WeakKeyDictionary()
"""Tiling and dropout change the networks while they run. The locks are kept here so that translators can be copied."""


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

    @staticmethod
    def files(folder: Path) -> list[Path]:
        """The files that `load` reads."""
        return [folder / DESCRIPTION, folder / WEIGHTS]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_json(folder / DESCRIPTION, self.description.model_dump(mode="json") | {"format": FORMAT})
        save_weights(self.networks, folder / WEIGHTS)

    @property
    def device(self) -> torch.device:
        return next(self.networks.parameters()).device

    @property
    def _lock(self) -> RLock:
        return _LOCKS.setdefault(self.networks, RLock())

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
        with self._lock:
            return run_padded(self.networks[route.name], route, encoded)

    def predict(self, route: SavedRoute, values: Tensor, size: tuple[int, int] | None = None) -> Tensor:
        """From a batch of the source's values at the model's scale, to the target's values at `size`."""
        return self.description.modalities[route.target].decode(resized(self._run(route, values), size))

    def check_options(self, route: SavedRoute, whole: bool, tiles: bool, seed: int | None) -> None:
        """Refuse options that contradict each other, or that would do nothing on this route."""
        model = self.description.model
        if whole and tiles:
            raise UserError("give --whole or --tiles, not both")
        layers = self.networks[route.name].modules()
        if seed is not None and not any(isinstance(layer, nn.Dropout) and layer.p for layer in layers):
            raise UserError(
                f"a seed would change nothing: this {model} model has no dropout from {route.source} to "
                f"{route.target}, so an input always gives the same output. Leave the seed out"
            )

    def needs_tiles(self, image: Input, route: SavedRoute) -> bool:
        """Whether an image goes in tiles by default, and not whole. If the evidence is unclear, it raises an error."""
        description, given = self.description, _open(image)
        size, originals = given.pixels.shape[:2], description.originals
        if not originals or not description.is_much_larger(size):
            return description.native
        if given.georeferencing:
            return True
        source = description.modalities[route.source]
        preview = source.encode(source.to_values(source.resize(source.pixels(given), PREVIEW))[None])
        if way := choose_scale(preview, size, originals, self._learnt_upright_views(given, route)):
            return way == "tiles"
        raise UserError(
            f"has {size[1]}×{size[0]} pixels, the training files had {originals[1]}×{originals[0]}, and its scale is "
            "unclear. Use --whole (whole=True) if it shows one such scene with more pixels, or --tiles (tiles=True) "
            "if it shows more ground at the same scale"
        )

    def _learnt_upright_views(self, given: Picture, route: SavedRoute) -> bool:
        """Labels say what lies where, so a network that reads them may ignore position. The way back is asked too."""
        values = self.read(given, route.source)
        ways_back = (r for r in self.description.routes if (r.source, r.target) == (route.target, route.source))
        return is_upright(partial(self._run, route), values) or any(
            is_upright(partial(self._run, back), self.predict(route, values)) for back in ways_back
        )

    def picture(
        self,
        image: Input,
        route: SavedRoute,
        *,
        whole: bool = False,
        tiles: bool = False,
        seed: int | None = None,
        colour: bool = False,
    ) -> Picture:
        """`translate`'s result as a file holds it, with the input's georeferencing. In `colour`, it is to look at."""
        self.check_options(route, whole, tiles, seed)
        description, given = self.description, _open(image)
        source, target = description.modalities[route.source], description.modalities[route.target]
        size = (pixels := source.pixels(given)).shape[:2]
        tiles = tiles or (not whole and self.needs_tiles(given, route))
        working = description.at_scale(size) if tiles else description.size
        if route.fixed and working != description.size:
            raise UserError(f"would go in tiles, and {description.model} takes one size alone; use --whole")
        pixels = source.resize(pixels, working)

        def run(windows: list[Window]) -> Tensor:
            return self._run(route, torch.stack([source.to_values(pixels[window]) for window in windows]))

        def render(encoded: Tensor) -> Picture:
            values = target.decode(encoded)
            return target.to_view(values) if colour else target.to_picture(values[0])

        with self._lock, _dropout(self.networks, seed):
            if working[0] <= description.size[0] and working[1] <= description.size[1]:
                outputs = resized_in_strips(run([(slice(None), slice(None))]), size)
                result = _joined(map(render, outputs), size[0])
            else:
                outputs = tiled(self.networks[route.name], run, working, description.size)
                result = _joined(map(render, outputs), working[0])
                result = result._replace(pixels=(ImageConfig() if colour else target).resize(result.pixels, size))
        if (missing := given.missing()) is not None:
            result = with_gaps(result, missing, None if colour else target)
        return result._replace(georeferencing=given.georeferencing)

    def translate(
        self,
        image: Input,
        source: str | None = None,
        target: str | None = None,
        *,
        whole: bool = False,
        tiles: bool = False,
        seed: int | None = None,
    ) -> np.ndarray:
        """Translate a file, a Pillow image or an array of height × width (× channels).

        The result has the input's height and width, and holds the ids, colours or units of the training files.
        An image that is much larger than those is shrunk if it shows one scene, and tiled if it is a mosaic or a
        survey. `whole` or `tiles` forces either. A `seed` turns dropout on, and is refused if there is none.
        """
        return self.picture(image, self.route(source, target), whole=whole, tiles=tiles, seed=seed).array()


def _joined(strips: Iterator[Picture], height: int) -> Picture:
    """Strips from the top down, as one picture. Each is copied as it comes, so that its memory can be used again."""
    first, top = next(strips), 0
    pixels = np.empty((height, *first.pixels.shape[1:]), first.pixels.dtype)
    for strip in chain([first], strips):
        pixels[top : top + len(strip.pixels)] = strip.pixels
        top += len(strip.pixels)
    return first._replace(pixels=pixels[:top])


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


def _open(image: Input) -> Picture:
    if isinstance(image, Picture):
        return image
    if isinstance(image, np.ndarray):
        return from_array(image)
    return from_pillow(image) if isinstance(image, PIL.Image.Image) else read_picture(Path(image))
