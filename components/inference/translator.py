"""A trained model as its user meets it: a folder that translates image files."""

import os
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..hardware import DeviceChoice, pick_device
from ..modalities.files import Picture
from .description import SavedRoute
from .folder import DESCRIPTION, WEIGHTS, read_model, write_model
from .nodata import with_gaps
from .pictures import Input, open_picture, predict_picture
from .predictor import Predictor
from .scale import needs_tiles


class Translator(Predictor):
    """Loads and saves a model, and translates images along its routes. `predict` does the same for tensors."""

    @classmethod
    def load(cls, folder: str | os.PathLike[str], device: DeviceChoice = "auto") -> Self:
        """Open a model folder. This runs none of the folder's content."""
        translator = cls(*read_model(Path(folder)))
        translator.networks.to(pick_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
        return translator

    @staticmethod
    def files(folder: Path) -> list[Path]:
        """Return the files that `load` reads."""
        return [folder / DESCRIPTION, folder / WEIGHTS]

    def save(self, folder: Path) -> None:
        write_model(folder, self.description, self.networks)

    def routes(self, source: str | None = None, target: str | None = None) -> list[SavedRoute]:
        """Return the routes with these ends, or raise an error if there are none. Commas join several sources."""
        routes = self.description.routes
        if not routes:
            raise UserError(f"{self.description.model} only generates images from noise; use `fewpair sample`")
        if source is not None:
            routes = [route for route in routes if ",".join(route.sources) == source]
        if target is not None:
            routes = [route for route in routes if route.target == target]
        if not routes:
            raise UserError(f"there is no such route; {self._describe_routes()}")
        return routes

    def route(self, source: str | None = None, target: str | None = None) -> SavedRoute:
        """Return the one route with these ends. Either may be left out if the other settles it."""
        route, *others = self.routes(source, target)
        if others:
            raise UserError(f"say which way to translate; {self._describe_routes()}")
        return route

    def _describe_routes(self) -> str:
        ends = [f"from {','.join(route.sources)} to {route.target}" for route in self.description.routes]
        return "this model goes " + ", ".join(ends)

    def read(self, image: Input, modality: str) -> Tensor:
        """Return an image's values (1, C, H, W), stretched to the model's size."""
        kind = self.description.modalities[modality]
        pixels = kind.pixels(open_picture(image))
        return kind.to_values(kind.resize(pixels, self.description.size))[None]

    def check_options(self, route: SavedRoute, whole: bool, tiles: bool, seed: int | None) -> None:
        """Refuse options that contradict each other, or that would do nothing on this route."""
        if whole and tiles:
            raise UserError("give --whole or --tiles, not both")
        self.check_seed(route, seed)

    def needs_tiles(self, image: Input, route: SavedRoute) -> bool:
        """Whether an image goes in tiles by default, and not whole. If the evidence is unclear, it raises an error."""
        return needs_tiles(self, route, open_picture(image))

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
        """Return `translate`'s result as a file holds it, with the input's georeferencing and gaps.

        With `colour`, the result is an RGB preview.
        """
        self.check_options(route, whole, tiles, seed)
        description, given = self.description, open_picture(image)
        pixels = description.modalities[route.source].pixels(given)
        if not whole and not tiles:
            tiles = self.needs_tiles(given, route)
        if tiles and route.has_fixed_size and description.at_scale(pixels.shape[:2]) != description.size:
            raise UserError(f"would go in tiles, and {description.model} takes one size alone; use --whole")

        result = predict_picture(self, route, {route.source: pixels}, tiles=tiles, seed=seed, colour=colour)
        missing = given.missing()
        if missing is not None:
            result = with_gaps(result, missing, None if colour else description.modalities[route.target])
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
