"""CycleGAN (Zhu et al., 2017): two generators that undo each other, with a critic on each side."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from ...data.loader import UNPAIRED, Needs
from ...errors import UserError
from ...modalities import Encoding
from ...networks.generators import Generator, GeneratorConfig
from ...networks.resnet import ResNetConfig
from ..base import Batch, PairUse, Phase, Route, Task, Terms
from ..config import Lambdas
from ..losses import fool, tell_apart
from ..pool import Pool
from .base import PAPER_DATA, SMALL_TRAINING, Translation, TranslationConfig

PAPER = {**PAPER_DATA, "generator": {"type": "resnet"}}
_SMALL_RESNET = {"width": 16, "levels": 3, "blocks": 2, "outer_kernel": 3, "up_kernel": 4, "padding": "zeros"}
SMALL = {**SMALL_TRAINING, "generator": {"type": "resnet", "skips": True, **_SMALL_RESNET}}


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


class Cycle(NamedTuple):
    """Both round trips: x → fake_y → back_x, and y → fake_x → back_y."""

    x: Tensor
    y: Tensor
    fake_x: Tensor
    fake_y: Tensor
    back_x: Tensor
    back_y: Tensor
    aligned: bool

    def detach(self) -> "Cycle":
        x, y, fake_x, fake_y, back_x, back_y = (tensor.detach() for tensor in self[:6])
        return Cycle(x, y, fake_x, fake_y, back_x, back_y, self.aligned)


Config = TypeVar("Config", bound=CycleConfig)


class CycleGan(Translation[Config, Cycle]):
    summary = "Both directions, from unpaired images alone."
    pair_use: ClassVar[PairUse] = "none"
    schema: ClassVar[type[CycleConfig]] = CycleConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "pairs": 0},
        "small": {**SMALL, "pairs": 0, "steps": 2000, "encoding": "palette"},
    }
    published_identity: ClassVar[float] = 5

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        task.check_unpaired()
        same_width = self.x.width == self.y.width
        if config.lambdas.identity is None:
            self.lambdas["identity"] = self.published_identity if same_width else 0.0
        elif config.lambdas.identity and not same_width:
            raise UserError(
                f"the identity term needs equal channels, and {self.x_name} has {self.x.width} to {self.y_name}'s "
                f"{self.y.width}; set `lambdas.identity: 0` or, for labels, `encoding: palette`"
            )
        self.to_x = Generator(config.generator, self.y, self.x)
        self.critic_y, self.critic_x = self.new_critic(self.y.width), self.new_critic(self.x.width)
        self.pool_y, self.pool_x = (Pool(config.pool, side.width, task.crop) for side in (self.y, self.x))

    def forward(self, batch: Batch) -> Cycle:
        scenes = batch.paired or batch.unpaired
        x, y = scenes[self.x_name], scenes[self.y_name]
        fake_y, fake_x = self.to_y(x), self.to_x(y)
        back_x, back_y = self.x.with_holes(self.to_x(fake_y), x), self.y.with_holes(self.to_y(fake_x), y)
        return Cycle(x, y, fake_x, fake_y, back_x, back_y, aligned=bool(batch.paired))

    def as_shown(self, c: Cycle) -> tuple[Tensor, Tensor]:
        """The translations as critics see them, with the holes of the batch's real images."""
        return self.x.with_holes(c.fake_x, c.x), self.y.with_holes(c.fake_y, c.y)

    def generator_terms(self, c: Cycle) -> Terms:
        fake_x, fake_y = self.as_shown(c)
        terms = {
            "adversarial": fool(self.critic_y(fake_y)) + fool(self.critic_x(fake_x)),
            "cycle": self.x.distance(c.back_x, c.x) + self.y.distance(c.back_y, c.y),
        }
        if self.lambdas["identity"]:
            terms["identity"] = self.y.distance(self.to_y(c.y), c.y) + self.x.distance(self.to_x(c.x), c.x)
        return terms

    def critic_terms(self, c: Cycle) -> Terms:
        fake_x, fake_y = self.as_shown(c.detach())
        return {
            "critic_y": tell_apart(self.critic_y(c.y), self.critic_y(self.pool_y(fake_y))),
            "critic_x": tell_apart(self.critic_x(c.x), self.critic_x(self.pool_x(fake_x))),
        }

    def phases(self) -> Sequence[Phase[Cycle]]:
        return Phase(("to_y", "to_x"), self.generator_terms), Phase(("critic_y", "critic_x"), self.critic_terms)

    def routes(self) -> Sequence[Route]:
        return Route(self.x_name, self.y_name, "to_y"), Route(self.y_name, self.x_name, "to_x")

    def needs(self, step: int) -> Needs:
        return UNPAIRED

    def steps_in(self, epochs: float) -> int:
        return self.batches_of(epochs * max(map(len, self.task.selection.unpaired.values())))
