"""DualGAN (Yi et al., 2017): CycleGAN's round trips with Wasserstein critics, whose weights are clipped."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from ...data.loader import BatchSpec
from ..base import Phase, Task, Terms
from ..config import Lambdas
from .base import PAPER_DATA, SMALL_TRAINING, TranslationConfig
from .two_way import Cycle, TwoWay


class DualLambdas(Lambdas):
    adversarial: NonNegativeFloat = 1
    cycle: NonNegativeFloat = 200


class DualConfig(TranslationConfig):
    lambdas: DualLambdas = DualLambdas()
    critic_steps: PositiveInt = 3
    """For each step of the generators."""
    clip: PositiveFloat = 0.01


_RMSPROP = {"pairs": 0, "encoding": "palette", "betas": (0, 0.9)}


class DualGan(TwoWay[DualConfig]):
    summary = "Both directions from unpaired images, with Wasserstein critics."
    pair_use = "none"
    schema = DualConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER_DATA, **_RMSPROP, "generator": {"type": "unet"}, "lr": 5e-5, "decay": 0},
        "small": {
            **SMALL_TRAINING,
            **_RMSPROP,
            "generator": {"type": "unet", "width": 16, "levels": 5, "norm": "instance"},
            "lambdas": {"cycle": 5},
            "clip": 0.03,
            "lr": 5e-4,
            "steps": 3000,
        },
    }

    def __init__(self, config: DualConfig, task: Task) -> None:
        super().__init__(config, task, config.generator)
        self.critic_y, self.critic_x = (
            self.new_discriminator(config.critic, side.encoded_channels) for side in (self.y, self.x)
        )

    def generator_terms(self, c: Cycle) -> Terms:
        fake_x, fake_y = self.as_shown(c)
        return {"adversarial": -self.critic_y(fake_y).mean() - self.critic_x(fake_x).mean(), "cycle": self.cycle(c)}

    def discriminator_terms(self, c: Cycle) -> Terms:
        fake_x, fake_y = self.as_shown(c.detach())
        (of_y, of_fake_y), (of_x, of_fake_x) = (
            self.at_once(self.critic_y, c.y, fake_y),
            self.at_once(self.critic_x, c.x, fake_x),
        )
        return {"critic_y": of_fake_y.mean() - of_y.mean(), "critic_x": of_fake_x.mean() - of_x.mean()}

    def phases(self) -> Sequence[Phase[Cycle]]:
        critics = Phase(("critic_y", "critic_x"), self.discriminator_terms, clip=self.config.clip)
        return critics, Phase(("to_y", "to_x"), self.generator_terms, ("all",))

    def needs(self, step: int) -> BatchSpec:
        return BatchSpec(
            paired=False, unpaired=True, stage="critics" if (step + 1) % self.config.critic_steps else "all"
        )
