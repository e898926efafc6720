"""pix2pixHD (Wang et al., 2018): a global generator and a local enhancer, three critics, and feature matching."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor, nn

from ...backbones.pretrained import Vgg
from ...backbones.weights import VGGS
from ...data.loader import BatchSpec
from ...networks.generators import Generator
from ...networks.halves import EnhancedConfig
from ...networks.layers import initialise
from ...networks.patchgan import PatchGan, PatchGanConfig
from ..base import Batch, Model, Phase, Route, Task, Terms
from ..config import Lambdas, WithVgg
from ..losses import lsgan_d_loss, lsgan_g_loss, perceptual, sum_terms
from .base import SMALL_RESNET, SMALL_TRAINING, TwoModalities

_SCALES = 3


class HdLambdas(Lambdas):
    adversarial: NonNegativeFloat = 1
    feature_matching: NonNegativeFloat = 10
    perceptual: NonNegativeFloat = 0
    paired: NonNegativeFloat = 0
    """A direct loss, which the paper lacks."""


class HdConfig(TwoModalities, WithVgg):
    generator: EnhancedConfig = EnhancedConfig(levels=4)
    critic: PatchGanConfig = PatchGanConfig()
    lambdas: HdLambdas = HdLambdas()
    coarse_share: float = Field(0.45, ge=0, lt=1)
    """The first share of steps, which trains the global generator alone, at half size."""
    enhancer_share: float = Field(0.05, ge=0, lt=1)
    """The next, which trains the enhancer alone. The rest trains both."""

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.generator.width % 2 or self.coarse_share + self.enhancer_share >= 1:
            raise ValueError("`generator.width` must be even, and the two shares must add up to less than 1")
        return self


class Scaled(NamedTuple):
    """The images of a step, which are already halved `halvings` times."""

    x: Tensor
    y: Tensor
    fake_y: Tensor
    halvings: int


class Pix2PixHd(Model[HdConfig, Scaled]):
    summary = "One direction from pairs, for large images."
    pair_use = "needed"
    schema = HdConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            "size": (1024, 2048),
            "unpaired": "none",
            "augment": {"flip": True},
            "generator": {"levels": 4},
            "select": "last",
        },
        "small": {
            **SMALL_TRAINING,
            "unpaired": "none",
            "steps": 2000,
            "coarse_share": 0.25,
            "generator": {**SMALL_RESNET, "width": 24, "levels": 2, "enhancer_blocks": 1},
            "critic": {"width": 16, "levels": 2},
            "lambdas": {"paired": 10},
            "vgg": "vgg16",
        },
    }

    def __init__(self, config: HdConfig, task: Task) -> None:
        super().__init__(config, task)
        task.check_pairs(config.model)
        task.check_crop("generator", config.generator.smallest, config.generator.multiple)
        task.check_crop("critic", config.critic.smallest * 2 ** (_SCALES - 1))
        self.x, self.y = task.modalities.values()
        whole: Any = Generator(config.generator, self.x, self.y)
        self.coarse, self.enhancer = whole.body.coarse, whole.body.enhancer
        self.coarse_head = initialise(config.generator.last(self.y.encoded_channels))
        self.critics = nn.ModuleList(
            PatchGan(config.critic, self.y.encoded_channels + self.x.encoded_channels) for _ in range(_SCALES)
        )
        self.to_y = whole
        if config.lambdas.perceptual:
            self.vgg = Vgg(VGGS[config.vgg], position=0)

    def forward(self, batch: Batch) -> Scaled:
        x, y = (batch.paired[name] for name in self.config.modalities)
        if batch.stage != "coarse":
            return Scaled(x, y, self.y.with_holes(self.to_y(x), y), 0)
        x, y = F.avg_pool2d(x, 2), F.interpolate(y, scale_factor=0.5, mode=self.y.interpolation)
        return Scaled(x, y, self.y.with_holes(self.y.activate(self.coarse_head(self.coarse(x))), y), 1)

    def _pyramid(self, s: Scaled, fake_y: Tensor) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """Each critic always sees the same size."""
        real, fake = torch.cat([s.y, s.x], 1), torch.cat([fake_y, s.x], 1)
        for critic in list(self.critics)[s.halvings :]:
            yield critic, real, fake
            real, fake = F.avg_pool2d(real, 2), F.avg_pool2d(fake, 2)

    def generator_terms(self, s: Scaled) -> Terms:
        terms = []
        for critic, real, fake in self._pyramid(s, s.fake_y):
            *ours, scores = critic.features(fake)
            with torch.no_grad():
                *theirs, _ = critic.features(real)
            gaps = [F.l1_loss(a, b) / (_SCALES - s.halvings) for a, b in zip(ours, theirs, strict=True)]
            terms += [{"adversarial": lsgan_g_loss(scores)}, *({"feature_matching": gap} for gap in gaps)]
        if self.lambdas["perceptual"]:
            terms.append({"perceptual": perceptual(self.vgg, self.y.rgb(s.fake_y), self.y.rgb(s.y))})
        if self.lambdas["paired"]:
            terms.append({"paired": self.y.distance(s.fake_y, s.y)})
        return sum_terms(terms)

    def discriminator_terms(self, s: Scaled) -> Terms:
        pyramid = self._pyramid(s, s.fake_y.detach())
        return sum_terms({"critic": lsgan_d_loss(*self.at_once(critic, real, fake))} for critic, real, fake in pyramid)

    def phases(self) -> Sequence[Phase[Scaled]]:
        return (
            Phase(("coarse", "coarse_head"), self.generator_terms, ("coarse",)),
            Phase(("enhancer",), self.generator_terms, ("enhancer",)),
            Phase(("coarse", "enhancer"), self.generator_terms, ("both",)),
            Phase(("critics",), self.discriminator_terms, partial=True),
        )

    def routes(self) -> Sequence[Route]:
        return [Route(self.config.modalities[0], self.config.modalities[1], "to_y")]

    def needs(self, step: int) -> BatchSpec:
        past = step / self.steps - self.config.coarse_share
        stage = "coarse" if past < 0 else "enhancer" if past < self.config.enhancer_share else "both"
        return BatchSpec(paired=True, unpaired=False, stage=stage)
