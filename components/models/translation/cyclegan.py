"""CycleGAN (Zhu et al., 2017): two generators that invert each other, learnt from unpaired images.

In the paper's names, G is `to_y`, F `to_x`, D_Y `critic_y` and D_X `critic_x`. The adversarial losses are least
squares. Each step updates the generators and then the discriminators, which get their fakes through image pools:

    G, F:  adversarial = (D_Y(G(x)) − 1)² + (D_X(F(y)) − 1)²
           cycle       = |F(G(x)) − x| + |G(F(y)) − y|
           identity    = |F(x) − x| + |G(y) − y|
    D_Y:   critic_y    = ½ ((D_Y(y) − 1)² + D_Y(G(x))²)
    D_X:   critic_x    = ½ ((D_X(x) − 1)² + D_X(F(y))²)
"""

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
    """The weights of the generators' terms."""

    adversarial: NonNegativeFloat = 1
    cycle: NonNegativeFloat = 10
    identity: NonNegativeFloat | None = None
    """Unset, it is the published weight if both modalities have the same number of channels, and 0 otherwise."""


class CycleConfig(TranslationConfig):
    """The settings of `cyclegan`."""

    generator: GeneratorConfig = ResNetConfig()
    lambdas: CycleLambdas = CycleLambdas()
    pool: NonNegativeInt = 50
    """The size of each discriminator's image pool."""

    def label_encoding(self) -> Encoding:
        """Encode labels as colours if an identity loss is asked for, since that needs equal channels."""
        if self.encoding:
            return self.encoding
        return "palette" if self.lambdas.identity else "onehot"


Config = TypeVar("Config", bound=CycleConfig)


class CycleGan(TwoWay[Config]):
    """Two generators, and an unconditional PatchGAN with an image pool for each modality."""

    summary = "Both directions, from unpaired images alone."
    pair_use: ClassVar[PairUse] = "none"
    schema: ClassVar[type[CycleConfig]] = CycleConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "pairs": 0},
        "small": {**SMALL, "pairs": 0, "steps": 2000, "encoding": "palette"},
    }
    published_identity_weight: ClassVar[float] = 5

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task, config.generator)
        x_channels = self.x_modality.encoded_channels
        y_channels = self.y_modality.encoded_channels
        if config.lambdas.identity is None:
            self.lambdas["identity"] = self.published_identity_weight if x_channels == y_channels else 0.0
        elif config.lambdas.identity and x_channels != y_channels:
            raise UserError(
                f"the identity term needs equal channels, and {self.x_name} has {x_channels} "
                f"to {self.y_name}'s {y_channels}; "
                "set `lambdas.identity: 0` or, for labels, `encoding: palette`"
            )
        self.critic_y = self.new_discriminator(config.critic, y_channels)
        self.critic_x = self.new_discriminator(config.critic, x_channels)
        self.pool_y = Pool(config.pool, y_channels, task.crop)
        self.pool_x = Pool(config.pool, x_channels, task.crop)

    def generator_terms(self, cycle: Cycle) -> Terms:
        fake_x, fake_y = self.fakes_with_holes(cycle)
        terms = {
            "adversarial": lsgan_g_loss(self.critic_y(fake_y)) + lsgan_g_loss(self.critic_x(fake_x)),
            "cycle": self.cycle_loss(cycle),
        }
        if cycle.identity_x is not None and cycle.identity_y is not None:
            loss_x = self.x_modality.distance(cycle.identity_x, cycle.x)
            loss_y = self.y_modality.distance(cycle.identity_y, cycle.y)
            terms["identity"] = loss_x + loss_y
        return terms

    def discriminator_terms(self, cycle: Cycle) -> Terms:
        fake_x, fake_y = self.fakes_with_holes(cycle.detach())
        real_y_scores, fake_y_scores = self.at_once(self.critic_y, cycle.y, self.pool_y(fake_y))
        real_x_scores, fake_x_scores = self.at_once(self.critic_x, cycle.x, self.pool_x(fake_x))
        return {
            "critic_y": lsgan_d_loss(real_y_scores, fake_y_scores),
            "critic_x": lsgan_d_loss(real_x_scores, fake_x_scores),
        }

    def phases(self) -> Sequence[Phase[Cycle]]:
        return (
            Phase(("to_y", "to_x"), self.generator_terms),
            Phase(("critic_y", "critic_x"), self.discriminator_terms),
        )
