"""The base class of models with a generator for each direction and a cycle-consistency loss."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from ...data.loader import UNPAIRED, BatchSpec
from ...networks.generators import Generator, GeneratorConfig
from ..base import Batch, Route, Task
from .base import Translation, TwoModalities

DISCRIMINATORS_ONLY = "discriminators"
"""The stage of a step that does not update the generators."""


class Cycle(NamedTuple):
    """The images (N, C, H, W) of both cycles: x → fake_y → reconstructed_x, and y → fake_x → reconstructed_y."""

    x: Tensor
    y: Tensor
    fake_x: Tensor
    fake_y: Tensor
    reconstructed_x: Tensor
    reconstructed_y: Tensor
    paired: bool
    """Whether x and y show the same scenes."""
    stage: str
    identity_x: Tensor | None = None
    """`to_x(x)`, if there is an identity loss."""
    identity_y: Tensor | None = None
    """`to_y(y)`, likewise."""

    def detach(self) -> "Cycle":
        """Return the images without gradients, for the discriminators' updates. Those need no identity images."""
        return Cycle(
            self.x.detach(),
            self.y.detach(),
            self.fake_x.detach(),
            self.fake_y.detach(),
            self.reconstructed_x.detach(),
            self.reconstructed_y.detach(),
            self.paired,
            self.stage,
        )


Config = TypeVar("Config", bound=TwoModalities)


class TwoWay(Translation[Config, Cycle]):
    """Adds a generator from y to x, `to_x`. By default every step takes unpaired images."""

    def __init__(self, config: Config, task: Task, generator: GeneratorConfig) -> None:
        super().__init__(config, task, generator)
        task.check_unpaired()
        self.to_x = Generator(generator, self.y_modality, self.x_modality)

    def forward(self, batch: Batch) -> Cycle:
        """Run both cycles, merging passes through the same generator where that is possible."""
        paired = bool(batch.paired)
        scenes = batch.paired if paired else batch.unpaired
        x, y = scenes[self.x_name], scenes[self.y_name]

        if batch.stage == DISCRIMINATORS_ONLY:
            # Only the translations are needed. The real images fill the unused places of the reconstructions.
            with torch.no_grad():
                return Cycle(x, y, self.to_x(y), self.to_y(x), x, y, paired, batch.stage)

        identity_x: Tensor | None = None
        identity_y: Tensor | None = None
        if self.lambdas.get("identity"):
            fake_y, identity_y = self.at_once(self.to_y, x, y)
            fake_x, reconstructed_x, identity_x = self.at_once(self.to_x, y, fake_y, x)
        else:
            fake_y = self.to_y(x)
            fake_x, reconstructed_x = self.at_once(self.to_x, y, fake_y)
        reconstructed_x = self.x_modality.with_holes(reconstructed_x, x)
        reconstructed_y = self.y_modality.with_holes(self.to_y(fake_x), y)
        return Cycle(
            x, y, fake_x, fake_y, reconstructed_x, reconstructed_y, paired, batch.stage, identity_x, identity_y
        )

    def fakes_with_holes(self, cycle: Cycle) -> tuple[Tensor, Tensor]:
        """Return fake_x and fake_y as the discriminators get them, with the unknown pixels of the real x and y."""
        fake_x = self.x_modality.with_holes(cycle.fake_x, cycle.x)
        fake_y = self.y_modality.with_holes(cycle.fake_y, cycle.y)
        return fake_x, fake_y

    def cycle_loss(self, cycle: Cycle) -> Tensor:
        """Return the cycle-consistency loss, |reconstructed_x − x| + |reconstructed_y − y|."""
        loss_x = self.x_modality.distance(cycle.reconstructed_x, cycle.x)
        loss_y = self.y_modality.distance(cycle.reconstructed_y, cycle.y)
        return loss_x + loss_y

    def routes(self) -> Sequence[Route]:
        return Route(self.x_name, self.y_name, "to_y"), Route(self.y_name, self.x_name, "to_x")

    def needs(self, step: int) -> BatchSpec:
        return UNPAIRED
