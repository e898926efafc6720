"""StackGAN (Zhang et al., 2017): one GAN draws a small image, and then a second is trained to enlarge it four times."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from ...data.loader import BatchSpec
from ...networks.generators import Generator
from ...networks.stacked import FirstStage, SecondStage, TwoStages
from ...settings import merge
from ..base import Phase, Task, Terms
from ..losses import nonsaturating_g_loss, summed_bce
from .conditional import PAPER_STACKED, SMALL_STACKED, Conditional, ConditionalConfig, Given, augmentation_kl


class StackGanConfig(ConditionalConfig):
    first_share: float = Field(0.5, gt=0, lt=1)
    """The share of steps that train the first stage."""


class StackGan(Conditional[StackGanConfig]):
    summary = "Draws images given a class histogram or an embedding, in two stages."
    schema = StackGanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": PAPER_STACKED,
        "small": merge(SMALL_STACKED, {"steps": 5000, "lr": 3e-4, "first_share": 0.4, "critic": {"width": 32}}),
    }

    def __init__(self, config: StackGanConfig, task: Task) -> None:
        super().__init__(config, task)
        shape, widths = self.shape("stackgan"), (self.given.encoded_channels, self.kind.encoded_channels)
        self.first, self.second = FirstStage(shape, *widths), SecondStage(shape, *widths)
        self.first_critic, self.second_critic = self.new_discriminator(2), self.new_discriminator(0)
        self.generator = Generator(shape, self.given, self.kind, TwoStages(self.first, self.second))

    def _stage(self, g: Given) -> tuple[Any, Any, Tensor]:
        """The step's generator and critic, and their real images."""
        return (
            (self.first, self.first_critic, g.shrunk(2))
            if g.stage == "first"
            else (self.second, self.second_critic, g.real)
        )

    def _fake(self, g: Given) -> Tensor:
        self.first.train(g.stage == "first")  # Its statistics must stay as they are, too.
        with torch.set_grad_enabled(torch.is_grad_enabled() and g.stage == "first"):
            image = self.first(g.z, g.condition)
        return self.kind.activate(image if g.stage == "first" else self.second(image, g.condition))

    def discriminator_terms(self, g: Given) -> Terms:
        generator, critic, real = self._stage(g)
        with torch.no_grad():
            fake, (mean, _) = self._fake(g), generator.augmentation.moments(g.condition)
        features = critic.trunk(real)[-1]
        wrong = summed_bce([], [critic.judge(features, mean.roll(1, 0)), critic(fake, mean)])
        return {"critic": nonsaturating_g_loss(critic.judge(features, mean)) + wrong / 2}

    def generator_terms(self, g: Given) -> Terms:
        generator, critic, _ = self._stage(g)
        mean, _ = generator.augmentation.moments(g.condition)
        return {
            "adversarial": nonsaturating_g_loss(critic(self._fake(g), mean.detach())),
            "kl": augmentation_kl(generator.augmentation, g.condition),
        }

    def phases(self) -> Sequence[Phase[Given]]:
        return [
            Phase((network,), terms, (stage,))
            for stage in ("first", "second")
            for network, terms in ((f"{stage}_critic", self.discriminator_terms), (stage, self.generator_terms))
        ]

    def needs(self, step: int) -> BatchSpec:
        return BatchSpec(
            paired=True, unpaired=False, stage="first" if step < self.config.first_share * self.steps else "second"
        )
