"""What models with a generator for each direction share: the round trips."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from ...data.loader import UNPAIRED, BatchSpec
from ...networks.generators import Generator, GeneratorConfig
from ..base import Batch, Route, Task
from .base import Translation, TwoModalities


class Cycle(NamedTuple):
    """Both round trips: x → fake_y → back_x, and y → fake_x → back_y."""

    x: Tensor
    y: Tensor
    fake_x: Tensor
    fake_y: Tensor
    back_x: Tensor
    back_y: Tensor
    aligned: bool
    stage: str
    unchanged: tuple[Tensor, ...] = ()
    """If there is an identity term: what x's generator makes of x, and y's of y."""

    def detach(self) -> "Cycle":
        x, y, fake_x, fake_y, back_x, back_y = (tensor.detach() for tensor in self[:6])
        return Cycle(x, y, fake_x, fake_y, back_x, back_y, self.aligned, self.stage)


Config = TypeVar("Config", bound=TwoModalities)


class TwoWay(Translation[Config, Cycle]):
    def __init__(self, config: Config, task: Task, generator: GeneratorConfig) -> None:
        super().__init__(config, task, generator)
        task.check_unpaired()
        self.to_x = Generator(generator, self.y, self.x)

    def forward(self, batch: Batch) -> Cycle:
        """A step of the stage `critics` needs the translations alone."""
        scenes = batch.paired or batch.unpaired
        x, y = scenes[self.x_name], scenes[self.y_name]
        if batch.stage == "critics":
            with torch.no_grad():
                return Cycle(x, y, self.to_x(y), self.to_y(x), x, y, bool(batch.paired), batch.stage)
        identity = bool(self.lambdas.get("identity"))
        fake_y, *same_y = self.at_once(self.to_y, x, *[y] * identity)
        fake_x, back_x, *same_x = self.at_once(self.to_x, y, fake_y, *[x] * identity)
        back_x, back_y = self.x.with_holes(back_x, x), self.y.with_holes(self.to_y(fake_x), y)
        return Cycle(x, y, fake_x, fake_y, back_x, back_y, bool(batch.paired), batch.stage, (*same_x, *same_y))

    def as_shown(self, c: Cycle) -> tuple[Tensor, Tensor]:
        """The translations as critics see them, with the holes of the batch's real images."""
        return self.x.with_holes(c.fake_x, c.x), self.y.with_holes(c.fake_y, c.y)

    def cycle(self, c: Cycle) -> Tensor:
        return self.x.distance(c.back_x, c.x) + self.y.distance(c.back_y, c.y)

    def routes(self) -> Sequence[Route]:
        return Route(self.x_name, self.y_name, "to_y"), Route(self.y_name, self.x_name, "to_x")

    def needs(self, step: int) -> BatchSpec:
        return UNPAIRED
