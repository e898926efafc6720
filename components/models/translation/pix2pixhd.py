"""pix2pixHD (Wang et al., 2018): a coarse-to-fine generator, multi-scale discriminators and feature matching.

The conditional discriminators Dk see the images at full, half and quarter size. Each step updates G and then them:

    G:   adversarial      = sum over k of (Dk(G(x), x) − 1)²
         feature_matching = mean over k of the L1 between Dk's features of (G(x), x) and (y, x), summed over its layers
         perceptual       = VGG loss of G(x) against y
         paired           = |G(x) − y|, which the paper does not have
    Dk:  critic           = sum over k of ½ ((Dk(y, x) − 1)² + Dk(G(x), x)²)

Training has three stages: the global generator alone at half size, then the local enhancer alone, and then both.
"""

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
from ...networks.layers import initialise
from ...networks.patchgan import PatchGan, PatchGanConfig
from ...networks.pix2pixhd import Pix2PixHdGeneratorConfig
from ..base import Batch, Model, Phase, Route, Task, Terms
from ..config import Lambdas
from ..losses import lsgan_d_loss, lsgan_g_loss, perceptual, sum_terms
from ..pretrained_config import WithVgg
from .base import SMALL_RESNET, SMALL_TRAINING, TwoModalities

_SCALES = 3


class HdLambdas(Lambdas):
    """The weights of the generator's terms."""

    adversarial: NonNegativeFloat = 1
    feature_matching: NonNegativeFloat = 10
    perceptual: NonNegativeFloat = 0
    paired: NonNegativeFloat = 0
    """A direct loss, which the paper lacks."""


class HdConfig(TwoModalities, WithVgg):
    """The settings of `pix2pixhd`."""

    generator: Pix2PixHdGeneratorConfig = Pix2PixHdGeneratorConfig(levels=4)
    critic: PatchGanConfig = PatchGanConfig()
    lambdas: HdLambdas = HdLambdas()
    coarse_share: float = Field(0.45, ge=0, lt=1)
    """The first share of steps, which trains the global generator alone, at half size."""
    enhancer_share: float = Field(0.05, ge=0, lt=1)
    """The next share, which trains the local enhancer alone. The remaining steps train both."""

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.generator.width % 2 or self.coarse_share + self.enhancer_share >= 1:
            raise ValueError("`generator.width` must be even, and the two shares must add up to less than 1")
        return self


class ScaledPairs(NamedTuple):
    """A batch of pairs and the translation of x, each (N, C, H, W) at the size that the stage trains at."""

    x: Tensor
    y: Tensor
    fake_y: Tensor
    halvings: int
    """How many times their height and width have been halved: 1 in the `coarse` stage, and otherwise 0."""


class Pix2PixHd(Model[HdConfig, ScaledPairs]):
    """`to_y` is the whole generator, and `coarse` and `enhancer` are its two parts.

    `coarse_head` is the global generator's own output layer, which only the first stage uses.
    """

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
        self.x_name, self.y_name = config.modalities
        self.x_modality, self.y_modality = task.modalities.values()

        generator: Any = Generator(config.generator, self.x_modality, self.y_modality)
        self.coarse = generator.body.coarse
        self.enhancer = generator.body.enhancer
        self.coarse_head = initialise(config.generator.output_layer(self.y_modality.encoded_channels))
        pair_channels = self.x_modality.encoded_channels + self.y_modality.encoded_channels
        self.critics = nn.ModuleList(PatchGan(config.critic, pair_channels) for _ in range(_SCALES))
        self.to_y = generator
        if config.lambdas.perceptual:
            self.vgg = Vgg(VGGS[config.vgg], position=0)

    def forward(self, batch: Batch) -> ScaledPairs:
        x, y = batch.paired[self.x_name], batch.paired[self.y_name]
        if batch.stage == "coarse":
            halvings = 1
            x = F.avg_pool2d(x, 2)
            y = F.interpolate(y, scale_factor=0.5, mode=self.y_modality.interpolation)
            fake_y = self.y_modality.activate(self.coarse_head(self.coarse(x)))
        else:
            halvings = 0
            fake_y = self.to_y(x)
        return ScaledPairs(x, y, self.y_modality.with_holes(fake_y, y), halvings)

    def _pyramid(self, images: ScaledPairs, fake_y: Tensor) -> Iterator[tuple[Any, Tensor, Tensor]]:
        """Yield each discriminator with its real and fake input, from the largest scale to the smallest.

        A discriminator sees the same size in every stage, so half-size images skip the first.
        """
        real = torch.cat([images.y, images.x], 1)
        fake = torch.cat([fake_y, images.x], 1)
        for scale in range(images.halvings, _SCALES):
            yield self.critics[scale], real, fake
            real = F.avg_pool2d(real, 2)
            fake = F.avg_pool2d(fake, 2)

    def generator_terms(self, images: ScaledPairs) -> Terms:
        scale_count = _SCALES - images.halvings
        terms = []
        for discriminator, real, fake in self._pyramid(images, images.fake_y):
            fake_features, fake_scores = discriminator.features_and_scores(fake)
            with torch.no_grad():
                real_features, _ = discriminator.features_and_scores(real)
            terms.append({"adversarial": lsgan_g_loss(fake_scores)})
            for of_fake, of_real in zip(fake_features, real_features, strict=True):
                terms.append({"feature_matching": F.l1_loss(of_fake, of_real) / scale_count})
        if self.lambdas["perceptual"]:
            fake_rgb = self.y_modality.rgb(images.fake_y)
            real_rgb = self.y_modality.rgb(images.y)
            terms.append({"perceptual": perceptual(self.vgg, fake_rgb, real_rgb)})
        if self.lambdas["paired"]:
            terms.append({"paired": self.y_modality.distance(images.fake_y, images.y)})
        return sum_terms(terms)

    def discriminator_terms(self, images: ScaledPairs) -> Terms:
        terms = []
        for discriminator, real, fake in self._pyramid(images, images.fake_y.detach()):
            real_scores, fake_scores = self.at_once(discriminator, real, fake)
            terms.append({"critic": lsgan_d_loss(real_scores, fake_scores)})
        return sum_terms(terms)

    def phases(self) -> Sequence[Phase[ScaledPairs]]:
        return (
            Phase(("coarse", "coarse_head"), self.generator_terms, stages=("coarse",)),
            Phase(("enhancer",), self.generator_terms, stages=("enhancer",)),
            Phase(("coarse", "enhancer"), self.generator_terms, stages=("both",)),
            Phase(("critics",), self.discriminator_terms, partial=True),
        )

    def routes(self) -> Sequence[Route]:
        return [Route(self.x_name, self.y_name, "to_y")]

    def needs(self, step: int) -> BatchSpec:
        share_past_coarse = step / self.steps - self.config.coarse_share
        if share_past_coarse < 0:
            stage = "coarse"
        elif share_past_coarse < self.config.enhancer_share:
            stage = "enhancer"
        else:
            stage = "both"
        return BatchSpec(paired=True, unpaired=False, stage=stage)
