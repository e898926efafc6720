"""The paired-and-unpaired model of Tripathy, Kannala and Rahtu (2018).

It is CycleGAN with two conditional critics in a dual role. On pairs they judge a translation given its input. On
unpaired images they judge a reconstruction given the translation that it came from.

In the paper's names, G1 is `to_y`, G2 `to_x`, D1 `critic_y`, D2 `critic_x`, D3 `conditional_x` and D4 `conditional_y`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from ...backbones.pretrained import Vgg
from ...backbones.weights import VGGS
from ...data.loader import PAIRED, UNPAIRED, BatchSpec
from ..base import Phase, Task, Terms
from ..config import WithVgg
from ..losses import lsgan_d_loss, lsgan_g_loss, perceptual
from ..pool import Pool
from .cyclegan import PAPER, SMALL, CycleConfig, CycleGan, CycleLambdas
from .two_way import Cycle

_CONDITIONAL = ("conditional_x", "conditional_y")


class HybridLambdas(CycleLambdas):
    cycle: NonNegativeFloat = 5
    adversarial_cycle: NonNegativeFloat = 1
    adversarial_pair: NonNegativeFloat = 1
    perceptual: NonNegativeFloat = 0
    paired: NonNegativeFloat = 0
    """A direct loss on the pairs, which the paper lacks."""


class HybridConfig(CycleConfig, WithVgg):
    lambdas: HybridLambdas = HybridLambdas()
    schedule: Literal["sequential", "interleaved"] = "sequential"
    """Whether the paired steps all come first, or are spread evenly."""
    paired_share: float | None = Field(None, ge=0, le=1)
    """The share of steps that are paired. Unset, it is what the first quarter of the epochs takes over the pairs."""
    conditional_pool: NonNegativeInt = 0


class Hybrid(CycleGan[HybridConfig]):
    summary = "Both directions, from any mix of pairs and unpaired images."
    pair_use = "optional"
    schema = HybridConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, "unpaired": "both", "no_decay": _CONDITIONAL, "lr_scale": dict.fromkeys(_CONDITIONAL, 0.5)},
        "small": {
            **SMALL,
            "steps": 3000,
            "schedule": "interleaved",
            "paired_share": 0.5,
            "lr_scale": dict.fromkeys(_CONDITIONAL, 0.5),
            "lambdas": {"paired": 50, "cycle": 2},
            "vgg": "vgg16",
        },
    }
    published_identity = 10

    def __init__(self, config: HybridConfig, task: Task) -> None:
        super().__init__(config, task)
        width = self.x.encoded_channels + self.y.encoded_channels
        self.conditional_x, self.conditional_y = (self.new_discriminator(config.critic, width) for _ in range(2))
        self.pool_xy, self.pool_yx = (Pool(config.conditional_pool, width, task.crop) for _ in range(2))
        if config.lambdas.perceptual:
            self.vgg = Vgg(VGGS[config.vgg], position=0)

        pairs, unpaired = len(task.selection.pairs), max(map(len, task.selection.unpaired.values()))
        # The scenes in an epoch of each part. With no pairs, or nothing else, both parts are of one sort.
        self._epoch = (pairs or unpaired, unpaired if task.selection.unpaired_count else pairs)
        share = config.paired_share
        if not pairs or not task.selection.unpaired_count:
            share = float(pairs > 0)
        elif share is None:
            share = self.steps_in(config.epochs / 4) / self.steps_in(config.epochs)
        self._steps = self.steps
        self._paired_steps = math.ceil(round(share * self._steps, 6))

    def steps_in(self, epochs: float) -> int:
        first = min(epochs, self.config.epochs / 4)
        return self.batches_of(first * self._epoch[0] + (epochs - first) * self._epoch[1])

    def needs(self, step: int) -> BatchSpec:
        if self.config.schedule == "sequential":
            return PAIRED if step < self._paired_steps else UNPAIRED
        return PAIRED if step * self._paired_steps % self._steps < self._paired_steps else UNPAIRED

    def _tuples(self, c: Cycle) -> tuple[tuple[Tensor, Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]:
        """The real candidate, the fake candidate and the condition, for D3 and then for D4."""
        if c.aligned:
            fake_x, fake_y = self.as_shown(c)
            return (c.x, fake_x, c.y), (c.y, fake_y, c.x)
        return (c.x, c.back_x, c.fake_y), (c.y, c.back_y, c.fake_x)

    def generator_terms(self, c: Cycle) -> Terms:
        terms = super().generator_terms(c)
        (_, fake_x, given_y), (_, fake_y, given_x) = self._tuples(c)
        conditional = lsgan_g_loss(self.conditional_x(fake_x, given_y)) + lsgan_g_loss(
            self.conditional_y(fake_y, given_x)
        )
        terms["adversarial_pair" if c.aligned else "adversarial_cycle"] = conditional
        if c.aligned and self.lambdas["perceptual"]:
            in_y = perceptual(self.vgg, self.y.rgb(fake_y), self.y.rgb(c.y))
            terms["perceptual"] = in_y + perceptual(self.vgg, self.x.rgb(fake_x), self.x.rgb(c.x))
        if c.aligned and self.lambdas["paired"]:
            terms["paired"] = self.y.distance(fake_y, c.y) + self.x.distance(fake_x, c.x)
        return terms

    def conditional_terms(self, c: Cycle) -> Terms:
        critics, pools = (self.conditional_x, self.conditional_y), (self.pool_xy, self.pool_yx)
        return {
            name: lsgan_d_loss(*self.at_once(critic, torch.cat([real, given], 1), pool(torch.cat([fake, given], 1))))
            for name, critic, pool, (real, fake, given) in zip(
                _CONDITIONAL, critics, pools, self._tuples(c.detach()), strict=True
            )
        }

    def phases(self) -> Sequence[Phase[Cycle]]:
        return *super().phases(), Phase(_CONDITIONAL, self.conditional_terms)
