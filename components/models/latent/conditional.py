"""What the StackGANs share. They draw their second modality, given a vector that sums up their first."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from ...data.loader import PAIRED, BatchSpec
from ...errors import UserError
from ...networks import priors
from ...networks.latent import Discriminator, Shape, Sized
from ...networks.stacked import Augmentation, StackedConfig, StackedShape
from ..base import Batch, Model, Route, Sampling, Task
from ..losses import kl_divergence
from .base import PAPER, SMALL, LatentConfig
from .gan import GanLambdas

PAPER_STACKED: dict[str, Any] = {**PAPER, "size": 256, "batch_size": 24}
SMALL_STACKED: dict[str, Any] = {
    **SMALL,
    "size": 64,
    "batch_size": 8,
    "generator": {"width": 32, "levels": 2, "blocks": 1, "condition": 8},
    "critic": {"width": 16, "levels": 2},
}


class StackedLambdas(GanLambdas):
    kl: NonNegativeFloat = 2


class ConditionalConfig(LatentConfig):
    modality_count = 2

    lambdas: StackedLambdas = StackedLambdas()
    generator: StackedShape = StackedShape()
    critic: Shape = Shape()
    """That of the smallest images. The others have a level more for each doubling."""


class Given(NamedTuple):
    z: Tensor
    condition: Tensor
    real: Tensor
    stage: str

    def shrunk(self, halvings: int) -> Tensor:
        return F.avg_pool2d(self.real, 2**halvings)


def augmentation_kl(augmentation: Augmentation, condition: Tensor) -> Tensor:
    """Averaged over the dimensions too."""
    mean, log_variance = augmentation.moments(condition)
    return kl_divergence(mean, log_variance) / mean.shape[1]


Config = TypeVar("Config", bound=ConditionalConfig)


class Conditional(Model[Config, Given]):
    pair_use = "needed"

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        task.check_pairs(config.model)
        task.check_whole(config.model)
        task.check_crop("generator", config.generator.multiple, config.generator.multiple)
        task.check_crop("critic", 8 * config.critic.multiple, 4 * config.critic.multiple)
        if config.batch_size < 2:
            raise UserError(f"{config.model} mismatches conditions within a batch, so `batch_size` must be 2 or more")
        self.given, self.kind = task.modalities.values()

    def shape(self, kind: Any) -> StackedConfig:
        return StackedConfig(
            **self.config.generator.model_dump(), type=kind, size=self.task.size, latent=self.config.latent
        )

    def new_discriminator(self, halvings: int) -> Discriminator:
        """For images that are halved this often."""
        shape, (height, width) = self.config.critic, self.task.size
        settings = shape.model_dump() | {"levels": shape.levels + 2 - halvings}
        return Discriminator(
            Sized(**settings, size=(height >> halvings, width >> halvings)),
            self.kind.encoded_channels,
            self.config.generator.condition,
        )

    def forward(self, batch: Batch) -> Given:
        given, real = (batch.paired[name] for name in self.config.modalities)
        z = priors.sample(self.config.prior, len(real), self.config.latent, real.device)
        return Given(z, self.given.summary(given), real, batch.stage)

    def routes(self) -> Sequence[Route]:
        return ()

    def samplers(self) -> Sequence[Sampling]:
        return [Sampling(self.config.modalities[1], "generator", self.config.prior, self.config.modalities[0])]

    def needs(self, step: int) -> BatchSpec:
        return PAIRED
