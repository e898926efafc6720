"""CycleGAN (Zhu et al., 2017): two generators that undo each other, with a critic on each side."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from pydantic import NonNegativeFloat, NonNegativeInt

from ...errors import UserError
from ...modalities import Encoding
from ...networks.generators import GeneratorConfig
from ...networks.resnet import ResNetConfig
from ..base import PairUse, Phase, Task, Terms
from ..config import Lambdas
from ..losses import lsgan_d_loss, lsgan_g_loss
from ..pool import Pool
from .base import PAPER_DATA, SMALL_RESNET, SMALL_TRAINING, TranslationConfig
from .two_way import Cycle, TwoWay

PAPER = {**PAPER_DATA, "generator": {"type": "resnet"}}
SMALL = {**SMALL_TRAINING, "generator": {"type": "resnet", "skips": True, **SMALL_RESNET}}


class CycleLambdas(Lambdas):
    adversarial: NonNegativeFloat = 1
    cycle: NonNegativeFloat = 10
    identity: NonNegativeFloat | None = None
    """Unset, it is the published weight if both modalities have the same number of channels, and 0 otherwise."""


class CycleConfig(TranslationConfig):
    generator: GeneratorConfig = ResNetConfig()
    lambdas: CycleLambdas = CycleLambdas()
    pool: NonNegativeInt = 50

    def label_encoding(self) -> Encoding:
        return self.encoding or ("palette" if self.lambdas.identity else "onehot")


Config = TypeVar("Config", bound=CycleConfig)


class CycleGan(TwoWay[Config]):
    summary = "Both directions, from unpaired images alone."
    pair_use: ClassVar[PairUse] = "none"
    schema: ClassVar[type[CycleConfig]] = CycleConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "pairs": 0},
        "small": {**SMALL, "pairs": 0, "steps": 2000, "encoding": "palette"},
    }
    published_identity: ClassVar[float] = 5

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task, config.generator)
        same_width = self.x.encoded_channels == self.y.encoded_channels
        if config.lambdas.identity is None:
            self.lambdas["identity"] = self.published_identity if same_width else 0.0
        elif config.lambdas.identity and not same_width:
            raise UserError(
                f"the identity term needs equal channels, and {self.x_name} has {self.x.encoded_channels} "
                f"to {self.y_name}'s {self.y.encoded_channels}; "
                "set `lambdas.identity: 0` or, for labels, `encoding: palette`"
            )
        self.critic_y, self.critic_x = (
            self.new_discriminator(config.critic, side.encoded_channels) for side in (self.y, self.x)
        )
        self.pool_y, self.pool_x = (Pool(config.pool, side.encoded_channels, task.crop) for side in (self.y, self.x))

    def generator_terms(self, c: Cycle) -> Terms:
        fake_x, fake_y = self.as_shown(c)
        terms = {
            "adversarial": lsgan_g_loss(self.critic_y(fake_y)) + lsgan_g_loss(self.critic_x(fake_x)),
            "cycle": self.cycle(c),
        }
        if c.unchanged:
            terms["identity"] = self.x.distance(c.unchanged[0], c.x) + self.y.distance(c.unchanged[1], c.y)
        return terms

    def discriminator_terms(self, c: Cycle) -> Terms:
        fake_x, fake_y = self.as_shown(c.detach())
        return {
            "critic_y": lsgan_d_loss(*self.at_once(self.critic_y, c.y, self.pool_y(fake_y))),
            "critic_x": lsgan_d_loss(*self.at_once(self.critic_x, c.x, self.pool_x(fake_x))),
        }

    def phases(self) -> Sequence[Phase[Cycle]]:
        return Phase(("to_y", "to_x"), self.generator_terms), Phase(("critic_y", "critic_x"), self.discriminator_terms)
