"""DiscoGAN (Kim et al., 2017): a squared cycle loss through a bottleneck, and critics of whole images."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from ...data.loader import BatchSpec
from ...networks.generators import GeneratorConfig
from ...networks.latent import Discriminator, Shape, Sized
from ...networks.unet import UNetConfig
from ..base import Phase, Task, Terms
from ..config import Lambdas
from ..latent.base import sized
from ..losses import logistic_d_loss, mean, nonsaturating_g_loss, sum_terms
from .base import SMALL_TRAINING, TwoModalities
from .two_way import Cycle, TwoWay

_CYCLE_SHARE = {"early": 0.01, "late": 0.5}


class DiscoLambdas(Lambdas):
    adversarial: NonNegativeFloat = 0.1
    feature_matching: NonNegativeFloat = 0.9
    cycle: NonNegativeFloat = 1


class DiscoConfig(TwoModalities):
    generator: GeneratorConfig = UNetConfig()
    critic: Shape = Shape()
    lambdas: DiscoLambdas = DiscoLambdas()
    early_steps: int = Field(10_000, ge=0)
    """Until then the cycle weighs 0.01 against the other terms' 0.99, and afterwards all weigh a half."""


_BOTTLENECK = {"type": "unet", "skips": False, "levels": 4, "dropout": 0}
_UNPAIRED = {"pairs": 0, "encoding": "palette", "size": 64, "weight_decay": 1e-5}


class DiscoGan(TwoWay[DiscoConfig]):
    summary = "Both directions from unpaired images, at a small size. Shapes may change on the way."
    pair_use = "none"
    schema = DiscoConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            **_UNPAIRED,
            "generator": _BOTTLENECK,
            "batch_size": 64,
            "decay": 0,
            "augment": {"flip": True},
            "select": "last",
        },
        "small": {
            **SMALL_TRAINING,
            **_UNPAIRED,
            "generator": {**_BOTTLENECK, "width": 24, "levels": 3, "norm": "instance"},
            "lambdas": {"cycle": 10},
            "batch_size": 4,
            "steps": 4000,
            "early_steps": 0,
        },
    }

    def __init__(self, config: DiscoConfig, task: Task) -> None:
        super().__init__(config, task, config.generator)
        shape = Sized(**sized(config.critic, "critic", task))
        self.critic_y, self.critic_x = (
            Discriminator(shape, self.y.encoded_channels),
            Discriminator(shape, self.x.encoded_channels),
        )

    def _sides(self, c: Cycle) -> list[tuple[Discriminator, Tensor, Tensor]]:
        fake_x, fake_y = self.as_shown(c)
        return [(self.critic_x, c.x, fake_x), (self.critic_y, c.y, fake_y)]

    def generator_terms(self, c: Cycle) -> Terms:
        share, terms = _CYCLE_SHARE[c.stage], []
        for critic, real, fake in self._sides(c):
            ours, theirs = critic.trunk(fake), critic.trunk(real)
            gaps = (F.mse_loss(a.mean(0), b.detach().mean(0)) for a, b in zip(ours[1:], theirs[1:], strict=True))
            adversarial, matching = nonsaturating_g_loss(critic.judge(ours[-1])), mean(gaps) * len(ours[1:])
            terms.append({"adversarial": (1 - share) * adversarial, "feature_matching": (1 - share) * matching})
        return sum_terms(terms) | {"cycle": share * (F.mse_loss(c.back_x, c.x) + F.mse_loss(c.back_y, c.y))}

    def discriminator_terms(self, c: Cycle) -> Terms:
        sides = self._sides(c.detach())
        return sum_terms({"critic": logistic_d_loss(critic(real), critic(fake))} for critic, real, fake in sides)

    def phases(self) -> Sequence[Phase[Cycle]]:
        return (
            Phase(("critic_y", "critic_x"), self.discriminator_terms, ("critics",)),
            Phase(("to_y", "to_x"), self.generator_terms, tuple(_CYCLE_SHARE)),
        )

    def needs(self, step: int) -> BatchSpec:
        stage = "critics" if step % 3 == 0 else "early" if step < self.config.early_steps else "late"
        return BatchSpec(paired=False, unpaired=True, stage=stage)
