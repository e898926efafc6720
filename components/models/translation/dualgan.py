"""DualGAN (Yi et al., 2017): CycleGAN's two cycles, with Wasserstein critics whose weights are clipped.

G is `to_y` and F `to_x`. The critics D_Y and D_X give raw scores. They are updated on every step, and the generators
on every `critic_steps`-th:

    D_Y:   critic_y    = D_Y(G(x)) − D_Y(y)
    D_X:   critic_x    = D_X(F(y)) − D_X(x)
    G, F:  adversarial = −D_Y(G(x)) − D_X(F(y))
           cycle       = |F(G(x)) − x| + |G(F(y)) − y|
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from ...data.loader import BatchSpec
from ..base import Phase, Task, Terms
from ..config import Lambdas
from .base import PAPER_DATA, SMALL_TRAINING, TranslationConfig
from .two_way import DISCRIMINATORS_ONLY, Cycle, TwoWay


class DualLambdas(Lambdas):
    """The weights of the generators' terms."""

    adversarial: NonNegativeFloat = 1
    cycle: NonNegativeFloat = 200


class DualConfig(TranslationConfig):
    """The settings of `dualgan`."""

    lambdas: DualLambdas = DualLambdas()
    critic_steps: PositiveInt = 3
    """The critics' updates for each update of the generators."""
    clip: PositiveFloat = 0.01
    """After each update, the critics' weights are clipped to ± this."""


_BOTH_PRESETS = {"pairs": 0, "encoding": "palette", "betas": (0, 0.9)}
"""Adam without momentum stands in for the paper's RMSProp."""


class DualGan(TwoWay[DualConfig]):
    """Two U-Nets, and a PatchGAN critic for each modality."""

    summary = "Both directions from unpaired images, with Wasserstein critics."
    pair_use = "none"
    schema = DualConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER_DATA, **_BOTH_PRESETS, "generator": {"type": "unet"}, "lr": 5e-5, "decay": 0},
        "small": {
            **SMALL_TRAINING,
            **_BOTH_PRESETS,
            "generator": {"type": "unet", "width": 16, "levels": 5, "norm": "instance"},
            "lambdas": {"cycle": 5},
            "clip": 0.03,
            "lr": 5e-4,
            "steps": 3000,
        },
    }

    def __init__(self, config: DualConfig, task: Task) -> None:
        super().__init__(config, task, config.generator)
        self.critic_y = self.new_discriminator(config.critic, self.y_modality.encoded_channels)
        self.critic_x = self.new_discriminator(config.critic, self.x_modality.encoded_channels)

    def discriminator_terms(self, cycle: Cycle) -> Terms:
        fake_x, fake_y = self.fakes_with_holes(cycle.detach())
        real_y_scores, fake_y_scores = self.at_once(self.critic_y, cycle.y, fake_y)
        real_x_scores, fake_x_scores = self.at_once(self.critic_x, cycle.x, fake_x)
        return {
            "critic_y": fake_y_scores.mean() - real_y_scores.mean(),
            "critic_x": fake_x_scores.mean() - real_x_scores.mean(),
        }

    def generator_terms(self, cycle: Cycle) -> Terms:
        fake_x, fake_y = self.fakes_with_holes(cycle)
        return {
            "adversarial": -self.critic_y(fake_y).mean() - self.critic_x(fake_x).mean(),
            "cycle": self.cycle_loss(cycle),
        }

    def phases(self) -> Sequence[Phase[Cycle]]:
        return (
            Phase(("critic_y", "critic_x"), self.discriminator_terms, clip=self.config.clip),
            Phase(("to_y", "to_x"), self.generator_terms, stages=("all",)),
        )

    def needs(self, step: int) -> BatchSpec:
        updates_generators = (step + 1) % self.config.critic_steps == 0
        return BatchSpec(paired=False, unpaired=True, stage="all" if updates_generators else DISCRIMINATORS_ONLY)
