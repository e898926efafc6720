"""The model. A direction that gives ordinary pictures *paints*, and any other *reads*.

Each unpaired image gets a guessed other half. A reader of classes learns to keep to its guesses, and a painter learns
to give back the real image from the guess.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ...backbones.frozen import FrozenBackbone, pretrained_lens, zoom_for
from ...data.loader import PAIRED, UNPAIRED, BatchSpec
from ...networks import projected
from ...networks.generators import Generator
from ...networks.pyramid import PyramidConfig
from ..base import Batch, Model, Phase, Route, Task, Terms
from ..losses import sum_terms
from .config import PRESETS, TandemConfig
from .lessons import Example, Guesser, Painting, Tutor, reading_terms

_PAIRS_FIRST = 0.1
"""The share of training before guesses are good enough to learn from."""


class Lesson(NamedTuple):
    terms: Terms
    """Those that need no critic."""
    paintings: dict[str, Painting]
    """By the name of the network that made them."""


class Tandem(Model[TandemConfig, Lesson]):
    summary = "Both directions, from any mix of pairs and unpaired images, on pretrained features. Start here."
    pair_use = "optional"
    schema = TandemConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS

    def __init__(self, config: TandemConfig, task: Task) -> None:
        super().__init__(config, task)
        task.check_unpaired()
        task.check_crop("generator", config.generator.smallest, config.generator.multiple)
        task.check_multiple(config.model, projected.MULTIPLE)
        x, y = config.modalities
        self._routes = Route(x, y, "to_y"), Route(y, x, "to_x")
        self._paired = bool(task.selection.pairs)
        # A guess serves a painter of its source, or a reader of classes. Readers of numbers gain nothing from it.
        self._guessed = {
            source
            for source, target, _ in self._routes
            if set(task.selection.unpaired[source]) - set(task.selection.pairs)
            and (task.modalities[source].is_8bit_image or task.modalities[target].is_categorical)
        }
        self._lenses: dict[str, FrozenBackbone] = {}
        self.tutors, self.guessers = nn.ModuleDict(), nn.ModuleDict()
        for route in self._routes:
            source, target = task.modalities[route.source], task.modalities[route.target]
            self.add_module(route.network, self._new_generator(route))
            self.guessers[route.network] = Guesser(target, config.balance)
            if target.is_8bit_image or not self._paired:
                self.tutors[route.network] = Tutor(config, source if self._paired else None, target)

    def _new_generator(self, route: Route) -> Generator:
        """Only a reader gets a lens, so DINOv2, which also judges pictures, has no part in a painter."""
        config, (source, target) = self.config, (self.task.modalities[name] for name in route[:2])
        shape = PyramidConfig(**config.generator.model_dump())
        if not (config.backbones and source.is_8bit_image and not target.is_8bit_image):
            return Generator(shape, source, target)
        shape = shape.changed({"lens": zoom_for(self.task.size, config.patches), "levels": 2})
        generator = Generator(shape, source, target)
        self._lenses[route.source] = pretrained_lens(generator)
        return generator

    def _network(self, route: Route) -> Any:
        return self.get_submodule(route.network)

    def _tutor(self, network: str) -> Any:
        return self.tutors[network]

    def forward(self, batch: Batch) -> Lesson:
        return self._with_pairs(batch) if self._paired else self._without_pairs(batch)

    def _with_pairs(self, batch: Batch) -> Lesson:
        guesses: dict[str, Example] = {
            route.source: self.guessers[route.network](
                self._network(route),
                batch.unpaired[route.source],
                batch.unpaired.features.get(route.source),
                batch.unpaired[route.target],
            )
            for route in self._routes
            if batch.unpaired and route.source in self._guessed
        }
        terms, paintings = [], {}
        for route in self._routes:
            network, source, target = self._network(route), batch.paired[route.source], batch.paired[route.target]
            if route.network not in self.tutors:
                pairs = Example(source, target, batch.paired.features.get(route.source))
                terms.append(reading_terms(network, pairs, guesses.get(route.source)))
                continue
            if guess := guesses.get(route.target):
                source, target = torch.cat([source, guess.target]), torch.cat([target, guess.source])
            paintings[route.network] = self._tutor(route.network)(source, network(source), target)
        return Lesson(sum_terms(terms), paintings)

    def _without_pairs(self, batch: Batch) -> Lesson:
        """CycleGAN's objective on these networks, less any round trip that would end in a lens."""
        cycles: list[Tensor] = []
        paintings = {}
        for route, back in zip(self._routes, reversed(self._routes), strict=True):
            source, real = batch.unpaired[route.source], batch.unpaired[route.target]
            fake = self._network(route)(source, batch.unpaired.features.get(route.source))
            paintings[route.network] = self._tutor(route.network)(source, fake, real)
            if back.source not in self._lenses:
                cycles.append(self.task.modalities[route.source].distance(self._network(back)(fake), source))
        return Lesson(sum_terms({"cycle": cycle} for cycle in cycles), paintings)

    def discriminator_terms(self, lesson: Lesson) -> Terms:
        return sum_terms(self._tutor(name).discriminator_terms(painting) for name, painting in lesson.paintings.items())

    def generator_terms(self, lesson: Lesson) -> Terms:
        judged = (self._tutor(name).generator_terms(painting) for name, painting in lesson.paintings.items())
        return sum_terms([lesson.terms, *judged])

    def phases(self) -> Sequence[Phase[Lesson]]:
        critics = [Phase(("tutors",), self.discriminator_terms)] if self.tutors else []
        return *critics, Phase(("to_y", "to_x"), self.generator_terms)

    def routes(self) -> Sequence[Route]:
        return self._routes

    def backbones(self) -> Mapping[str, FrozenBackbone]:
        return self._lenses

    def needs(self, step: int) -> BatchSpec:
        if not self._paired:
            return UNPAIRED
        return BatchSpec(paired=True, unpaired=True) if self._guessed and step >= _PAIRS_FIRST * self.steps else PAIRED
