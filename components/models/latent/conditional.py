"""What StackGAN and StackGAN++ share.

They generate images of a run's second modality, conditioned on a vector that summarises its first: a class histogram,
each channel's mean, or the user's own embedding. That vector stands in for the papers' text embedding.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from ...data.loader import PAIRED, BatchSpec
from ...errors import UserError
from ...networks import priors
from ...networks.latent import Discriminator, NetworkShape, SizedShape
from ...networks.stacked import DOUBLINGS, ENLARGEMENT, ConditioningAugmentation, StackedConfig, StackedShape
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
    """Adds the weight of the conditioning augmentation's KL."""

    kl: NonNegativeFloat = 2


class ConditionalConfig(LatentConfig):
    """The settings that both StackGANs have."""

    modality_count = 2

    lambdas: StackedLambdas = StackedLambdas()
    generator: StackedShape = StackedShape()
    critic: NetworkShape = NetworkShape()
    """The discriminator of the smallest images. The others have one more level for each doubling of the size."""


class ConditionedBatch(NamedTuple):
    """What a step's phases share."""

    z: Tensor
    """Noise from the prior, (N, latent)."""
    condition: Tensor
    """The summary of each scene's first modality, (N, channels)."""
    real: Tensor
    """The matching real images at full size, (N, C, H, W)."""
    stage: str

    def downsampled_real(self, halvings: int) -> Tensor:
        """Return the real images with their height and width halved `halvings` times."""
        return F.avg_pool2d(self.real, 2**halvings)


def mismatched(conditions: Tensor) -> Tensor:
    """Give each image the condition of its neighbour in the batch."""
    return conditions.roll(1, 0)


def augmentation_kl(augmentation: ConditioningAugmentation, condition: Tensor) -> Tensor:
    """Return the KL from the condition's Gaussian to N(0, I), averaged over its dimensions as in the authors' code."""
    mean, log_variance = augmentation.moments(condition)
    return kl_divergence(mean, log_variance) / mean.shape[1]


Config = TypeVar("Config", bound=ConditionalConfig)


class ConditionalGan(Model[Config, ConditionedBatch]):
    """A subclass builds its networks, and sets `generator` to the whole generator, which is what is saved."""

    pair_use = "needed"

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        task.check_pairs(config.model)
        task.check_whole(config.model)
        task.check_crop("generator", config.generator.multiple, config.generator.multiple)
        discriminator_multiple = ENLARGEMENT * config.critic.multiple
        task.check_crop("critic", 2 * discriminator_multiple, discriminator_multiple)
        if config.batch_size < 2:
            raise UserError(f"{config.model} mismatches conditions within a batch, so `batch_size` must be 2 or more")
        self.source_name, self.target_name = config.modalities
        self.source, self.target = task.modalities.values()

    def generator_config(self, architecture: Literal["stackgan", "stackgan_pp"]) -> StackedConfig:
        """Complete the run's `generator` settings with the image size and the length of the noise."""
        settings = self.config.generator.model_dump()
        return StackedConfig(**settings, type=architecture, size=self.task.size, latent=self.config.latent)

    def new_discriminator(self, halvings: int) -> Discriminator:
        """Build a conditional discriminator for images whose height and width are halved `halvings` times."""
        height, width = self.task.size
        size = (height // 2**halvings, width // 2**halvings)
        levels = self.config.critic.levels + DOUBLINGS - halvings
        settings = self.config.critic.model_dump() | {"levels": levels, "size": size}
        return Discriminator(SizedShape(**settings), self.target.encoded_channels, self.config.generator.condition)

    def forward(self, batch: Batch) -> ConditionedBatch:
        real = batch.paired[self.target_name]
        z = priors.sample(self.config.prior, len(real), self.config.latent, real.device)
        condition = self.source.summary(batch.paired[self.source_name])
        return ConditionedBatch(z, condition, real, batch.stage)

    def routes(self) -> Sequence[Route]:
        return ()

    def samplers(self) -> Sequence[Sampling]:
        return [Sampling(self.target_name, "generator", self.config.prior, condition=self.source_name)]

    def needs(self, step: int) -> BatchSpec:
        return PAIRED
