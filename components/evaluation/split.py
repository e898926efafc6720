"""Run a translator over a split."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ..data.store import Store
from ..inference.description import SavedRoute
from ..inference.pictures import predict_picture
from ..inference.translator import Translator
from .tiles import by_scene, scene_of, stitch


class Translated(NamedTuple):
    """A batch of values (N, C, H, W) at the stored scale."""

    scenes: Sequence[int]
    """For each image, the scene that it is, or is a tile of. See `scene_of`."""
    source: Tensor
    """The route's first input."""
    prediction: Tensor
    truth: Tensor | None


class Split:
    """One split, read both at the stored size, where scores are taken, and at the size that the model works at."""

    def __init__(self, shards: Path, name: str, size: tuple[int, int]) -> None:
        self.stored = Store(shards, name)
        self._inputs = Store(shards, name, size)
        self._shards = shards
        self._scenes = by_scene(self.stored, range(len(self.stored.entries)))

    def translate(self, translator: Translator, route: SavedRoute, indices: Sequence[int]) -> Iterator[Translated]:
        """Predict each entry on its own, even if it is a tile. Batches with ground truth come first."""
        stored, device = self.stored, translator.device
        larger_store = max(stored, self._inputs, key=lambda store: store.size[0] * store.size[1])
        for paired in (True, False):
            group = [index for index in indices if self._has_truth(route, index) == paired]
            for batch in larger_store.chunks(group):
                inputs = {name: self._inputs.stack(batch, name) for name in route.sources}
                yield Translated(
                    scenes=[scene_of(stored, index) for index in batch],
                    source=stored.stack(batch, route.sources[0]).to(device),
                    prediction=translator.predict(route, inputs, stored.size).values,
                    truth=stored.stack(batch, route.target).to(device) if paired else None,
                )

    def translate_scenes(
        self, translator: Translator, route: SavedRoute, indices: Sequence[int]
    ) -> Iterator[Translated]:
        """Like `translate`, but a scene whose tiles are all among `indices` is predicted as one image."""
        remaining: list[int] = []
        for scene, tiles in by_scene(self.stored, indices).items():
            is_complete = len(tiles) == len(self._scenes[scene])
            if is_complete and len(tiles) > 1:
                yield self._translate_scene(translator, route, scene)
            else:
                remaining += tiles
        yield from self.translate(translator, route, remaining)

    def _has_truth(self, route: SavedRoute, index: int) -> bool:
        return route.target in self.stored.entries[index].members

    def _translate_scene(self, translator: Translator, route: SavedRoute, scene: int) -> Translated:
        """Stitch a scene from its stored tiles, and predict it with the blended tiles that `fewpair translate` uses."""
        kinds, tiles = translator.description.modalities, self._scenes[scene]
        first_source, target = route.sources[0], kinds[route.target]
        pixels = {name: stitch(self._shards, self.stored, tiles, name) for name in route.sources}
        prediction = predict_picture(translator, route, pixels, tiles=True)
        truth = None
        if self._has_truth(route, tiles[0]):
            truth = target.to_values(stitch(self._shards, self.stored, tiles, route.target))[None]
        return Translated(
            scenes=[scene],
            source=kinds[first_source].to_values(pixels[first_source])[None],
            prediction=target.to_values(prediction.pixels)[None],
            truth=truth,
        )
