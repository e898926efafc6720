"""StackGAN (Zhang et al., 2017): two conditional GANs, trained one after the other.

Stage I generates a small image from noise and a condition. It is then frozen, and Stage II learns to enlarge that image
four times. Each stage has its own conditioning augmentation, which maps the condition to a Gaussian q. The generator
gets a sample of q, and the discriminator its mean c. With c' the mean for another image, each stage minimises

    D:  critic      = −log D(x, c) + ½ (−log(1 − D(x, c')) − log(1 − D(fake, c)))
    G:  adversarial = −log D(fake, c)
        kl          = KL(q ‖ N(0, I)), averaged over the dimensions
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ...data.loader import BatchSpec
from ...networks.generators import Generator
from ...networks.latent import Discriminator
from ...networks.stacked import DOUBLINGS, ConditioningAugmentation, FirstStage, SecondStage, TwoStages
from ...settings import merge
from ..base import Phase, Task, Terms
from ..losses import bce_as_one, nonsaturating_g_loss, summed_bce
from .conditional import (
    PAPER_STACKED,
    SMALL_STACKED,
    ConditionalConfig,
    ConditionalGan,
    ConditionedBatch,
    augmentation_kl,
    mismatched,
)


class StackGanConfig(ConditionalConfig):
    """The settings of `stackgan`."""

    first_share: float = Field(0.5, gt=0, lt=1)
    """The share of steps that train the first stage."""


class StackGan(ConditionalGan[StackGanConfig]):
    """The generators are `first` and `second`, and their discriminators `first_critic` and `second_critic`."""

    summary = "Generates images given a class histogram or an embedding, in two stages."
    schema = StackGanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": PAPER_STACKED,
        "small": merge(SMALL_STACKED, {"steps": 5000, "lr": 3e-4, "first_share": 0.4, "critic": {"width": 32}}),
    }

    def __init__(self, config: StackGanConfig, task: Task) -> None:
        super().__init__(config, task)
        shape = self.generator_config("stackgan")
        self.first = FirstStage(shape, self.source.encoded_channels, self.target.encoded_channels)
        self.second = SecondStage(shape, self.source.encoded_channels, self.target.encoded_channels)
        self.first_critic = self.new_discriminator(halvings=DOUBLINGS)
        self.second_critic = self.new_discriminator(halvings=0)
        self.generator = Generator(shape, self.source, self.target, TwoStages(self.first, self.second))

    def _networks_of(self, stage: str) -> tuple[ConditioningAugmentation, Discriminator]:
        """Return a stage's conditioning augmentation and discriminator."""
        if stage == "first":
            return self.first.augmentation, self.first_critic
        return self.second.augmentation, self.second_critic

    def _generate(self, batch: ConditionedBatch) -> Tensor:
        """Return the images of the stage that is being trained."""
        if batch.stage == "first":
            self.first.train()
            return self.target.activate(self.first(batch.z, batch.condition))
        self.first.eval()  # Its batch norm statistics are frozen along with its weights.
        with torch.no_grad():
            small_image = self.first(batch.z, batch.condition)
        return self.target.activate(self.second(small_image, batch.condition))

    def discriminator_terms(self, batch: ConditionedBatch) -> Terms:
        augmentation, discriminator = self._networks_of(batch.stage)
        real = batch.downsampled_real(DOUBLINGS) if batch.stage == "first" else batch.real
        with torch.no_grad():
            fake = self._generate(batch)
            condition_mean, _ = augmentation.moments(batch.condition)
        real_features = discriminator.features(real)
        mismatched_logits = discriminator.logits(real_features, mismatched(condition_mean))
        fake_logits = discriminator(fake, condition_mean)
        matched_logits = discriminator.logits(real_features, condition_mean)
        return {"critic": bce_as_one(matched_logits) + summed_bce(zeros=[mismatched_logits, fake_logits]) / 2}

    def generator_terms(self, batch: ConditionedBatch) -> Terms:
        augmentation, discriminator = self._networks_of(batch.stage)
        condition_mean, _ = augmentation.moments(batch.condition)
        fake_logits = discriminator(self._generate(batch), condition_mean.detach())
        return {
            "adversarial": nonsaturating_g_loss(fake_logits),
            "kl": augmentation_kl(augmentation, batch.condition),
        }

    def phases(self) -> Sequence[Phase[ConditionedBatch]]:
        return (
            Phase(("first_critic",), self.discriminator_terms, stages=("first",)),
            Phase(("first",), self.generator_terms, stages=("first",)),
            Phase(("second_critic",), self.discriminator_terms, stages=("second",)),
            Phase(("second",), self.generator_terms, stages=("second",)),
        )

    def needs(self, step: int) -> BatchSpec:
        stage = "first" if step < self.config.first_share * self.steps else "second"
        return BatchSpec(paired=True, unpaired=False, stage=stage)
