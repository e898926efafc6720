"""Run a translator over a split."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.store import Store
from ..inference.description import SavedRoute
from ..inference.tiling import Window, tiled
from ..inference.translator import Translator, run_padded
from .tiles import by_scene, scene_of, stitch


class Translated(NamedTuple):
    """A batch of values (N, C, H, W) at the stored scale."""

    scenes: Sequence[int]
    """For each image, the scene that it is, or is a tile of. See `scene_of`."""
    source: Tensor
    prediction: Tensor
    truth: Tensor | None


class Split:
    """One split, read both at the stored size, where scores are taken, and at the size that the model works at."""

    def __init__(self, shards: Path, name: str, size: tuple[int, int]) -> None:
        self.stored, self._inputs = Store(shards, name), Store(shards, name, size)
        self._shards = shards
        self._scenes = by_scene(self.stored, range(len(self.stored.entries)))

    def translate(self, translator: Translator, route: SavedRoute, indices: Sequence[int]) -> Iterator[Translated]:
        """Each entry on its own, even if it is a tile. Those with the truth come first, in batches of their own."""
        stored, device = self.stored, translator.device
        larger = max(stored, self._inputs, key=lambda store: store.size[0] * store.size[1])
        for paired in (True, False):
            for chunk in larger.chunks([i for i in indices if (route.target in stored.entries[i].members) == paired]):
                prediction = translator.predict(route, self._inputs.stack(chunk, route.source), stored.size)
                truth = stored.stack(chunk, route.target).to(device) if paired else None
                scenes = [scene_of(stored, index) for index in chunk]
                yield Translated(scenes, stored.stack(chunk, route.source).to(device), prediction, truth)

    def translate_scenes(
        self, translator: Translator, route: SavedRoute, indices: Sequence[int]
    ) -> Iterator[Translated]:
        """The same, except that a scene whose tiles are all among `indices` is translated whole, in a batch of one."""
        scenes = by_scene(self.stored, indices)
        for scene in [scene for scene, tiles in scenes.items() if 1 < len(tiles) == len(self._scenes[scene])]:
            yield self._translate_whole(translator, route, scene)
            del scenes[scene]
        yield from self.translate(translator, route, [index for tiles in scenes.values() for index in tiles])

    def _translate_whole(self, translator: Translator, route: SavedRoute, scene: int) -> Translated:
        source, target = (translator.description.modalities[name] for name in (route.source, route.target))
        tiles, truth = self._scenes[scene], None
        pixels = stitch(self._shards, self.stored, tiles, route.source)
        prediction = target.to_values(_predict_in_tiles(translator, route, pixels))[None]
        if route.target in self.stored.entries[tiles[0]].members:
            truth = target.to_values(stitch(self._shards, self.stored, tiles, route.target))[None]
        return Translated([scene], source.to_values(pixels)[None], prediction, truth)


@torch.no_grad()
def _predict_in_tiles(translator: Translator, route: SavedRoute, pixels: np.ndarray) -> np.ndarray:
    """From a whole scene's pixels (H, W, C) to the target's, with the blended tiles that `translate` uses."""
    description, network = translator.description, translator.networks[route.name]
    source, target = description.modalities[route.source], description.modalities[route.target]
    size = pixels.shape[0], pixels.shape[1]
    working = description.at_scale(size)
    scaled = source.resize(pixels, working)

    def run(windows: list[Window]) -> Tensor:
        encoded = translator.encoded(route.source, torch.stack([source.to_values(scaled[place]) for place in windows]))
        return run_padded(network, route, encoded.contiguous(memory_format=torch.channels_last))

    strips = tiled(network, run, working, description.size)
    return target.resize(np.concatenate([target.to_picture(target.decode(strip)[0]).pixels for strip in strips]), size)
