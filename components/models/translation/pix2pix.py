"""pix2pix (Isola et al., 2017): a conditional GAN with a direct loss, trained on pairs.

G is `to_y`, and D is `critic`. Each step updates D and then G:

    D:  critic      = ½ (−log D(y, x) − log(1 − D(G(x), x)))
    G:  adversarial = −log D(G(x), x)
        paired      = |G(x) − y|
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ...data.loader import PAIRED, BatchSpec
from ...networks.generators import GeneratorConfig
from ...networks.unet import UNetConfig
from ...settings import merge
from ..base import Batch, Phase, Route, Task, Terms
from ..config import Lambdas
from ..losses import logistic_d_loss, nonsaturating_g_loss
from .base import PAPER_DATA, SMALL_TRAINING, Translation, TranslationConfig


class Pix2PixLambdas(Lambdas):
    """The weights of the generator's terms."""

    adversarial: NonNegativeFloat = 1
    paired: NonNegativeFloat = 100


class Pix2PixConfig(TranslationConfig):
    """The settings of `pix2pix`."""

    generator: GeneratorConfig = UNetConfig()
    lambdas: Pix2PixLambdas = Pix2PixLambdas()


class TranslatedPairs(NamedTuple):
    """A batch of pairs and the translation of x, each (N, C, H, W)."""

    x: Tensor
    y: Tensor
    fake_y: Tensor


class Pix2Pix(Translation[Pix2PixConfig, TranslatedPairs]):
    """A U-Net and a conditional PatchGAN."""

    summary = "One direction, from pairs alone."
    pair_use = "needed"
    schema = Pix2PixConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER_DATA, "unpaired": "none", "generator": {"type": "unet"}, "critic": {"norm": "batch"}},
        "small": merge(
            SMALL_TRAINING,
            {
                "unpaired": "none",
                "steps": 2000,
                "generator": {"type": "unet", "width": 24, "levels": 5, "norm": "instance"},
            },
        ),
    }

    def __init__(self, config: Pix2PixConfig, task: Task) -> None:
        super().__init__(config, task, config.generator)
        task.check_pairs(config.model)
        self.critic = self.new_discriminator(config.critic, self.pair_channels)

    def forward(self, batch: Batch) -> TranslatedPairs:
        x, y = batch.paired[self.x_name], batch.paired[self.y_name]
        fake_y = self.y_modality.with_holes(self.to_y(x), y)
        return TranslatedPairs(x, y, fake_y)

    def discriminator_terms(self, images: TranslatedPairs) -> Terms:
        real = torch.cat([images.y, images.x], 1)
        fake = torch.cat([images.fake_y.detach(), images.x], 1)
        real_logits, fake_logits = self.at_once(self.critic, real, fake)
        return {"critic": logistic_d_loss(real_logits, fake_logits)}

    def generator_terms(self, images: TranslatedPairs) -> Terms:
        return {
            "adversarial": nonsaturating_g_loss(self.critic(images.fake_y, images.x)),
            "paired": self.y_modality.distance(images.fake_y, images.y),
        }

    def phases(self) -> Sequence[Phase[TranslatedPairs]]:
        return Phase(("critic",), self.discriminator_terms), Phase(("to_y",), self.generator_terms)

    def routes(self) -> Sequence[Route]:
        return [Route(self.x_name, self.y_name, "to_y")]

    def needs(self, step: int) -> BatchSpec:
        return PAIRED
