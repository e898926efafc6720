"""The paired-and-unpaired model of Tripathy, Kannala and Rahtu (2018).

It is CycleGAN with two more discriminators, which are conditional and have a dual role. On a paired step they score a
translation given its input. On an unpaired step they score a reconstruction given the translation that it came from.

In the paper's names, G1 is `to_y`, G2 `to_x`, D1 `critic_y`, D2 `critic_x`, D3 `conditional_x` and D4 `conditional_y`.
On every step the generators minimise CycleGAN's `adversarial`, `cycle` and `identity` terms, and also

    unpaired:  adversarial_cycle = (D3(G2(G1(x)), G1(x)) − 1)² + (D4(G1(G2(y)), G2(y)) − 1)²
    paired:    adversarial_pair  = (D3(G2(y), y) − 1)² + (D4(G1(x), x) − 1)²
               perceptual        = VGG loss of G1(x) against y, plus that of G2(y) against x
               paired            = |G1(x) − y| + |G2(y) − x|, which the paper does not have

D3 and D4 minimise the least-squares loss on the same fakes. Their real inputs are x and y, with the same conditions.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from ...backbones.pretrained import Vgg
from ...backbones.weights import VGGS
from ...data.loader import PAIRED, UNPAIRED, BatchSpec
from ...networks.patchgan import PatchGan
from ..base import Phase, Task, Terms
from ..losses import lsgan_d_loss, lsgan_g_loss, perceptual
from ..pool import Pool
from ..pretrained_config import WithVgg
from .cyclegan import PAPER, SMALL, CycleConfig, CycleGan, CycleLambdas
from .two_way import Cycle

_CONDITIONAL = ("conditional_x", "conditional_y")
_PAIRED_EPOCH_SHARE = 1 / 4
"""The paper trains on the pairs for the first 50 of its 200 epochs."""


class HybridLambdas(CycleLambdas):
    """The weights of the generators' terms. The defaults are those of the paper's text."""

    cycle: NonNegativeFloat = 5
    adversarial_cycle: NonNegativeFloat = 1
    adversarial_pair: NonNegativeFloat = 1
    perceptual: NonNegativeFloat = 0
    paired: NonNegativeFloat = 0
    """A direct loss on the pairs, which the paper lacks."""


class HybridConfig(CycleConfig, WithVgg):
    """The settings of `hybrid`."""

    lambdas: HybridLambdas = HybridLambdas()
    schedule: Literal["sequential", "interleaved"] = "sequential"
    """Whether the paired steps all come first, or are spread evenly."""
    paired_share: float | None = Field(None, ge=0, le=1)
    """The share of steps that are paired. Unset, the first quarter of the epochs runs over the pairs."""
    conditional_pool: NonNegativeInt = 0
    """The size of the image pools of D3 and D4, which store each fake together with its condition."""


class _ConditionalInputs(NamedTuple):
    """What a conditional discriminator compares: a real and a fake image (N, C, H, W) under the same condition."""

    real: Tensor
    fake: Tensor
    condition: Tensor


class Hybrid(CycleGan[HybridConfig]):
    """CycleGAN, two conditional PatchGANs, and a schedule of paired and unpaired steps."""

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
    published_identity_weight = 10

    def __init__(self, config: HybridConfig, task: Task) -> None:
        super().__init__(config, task)
        self.conditional_x = self.new_discriminator(config.critic, self.pair_channels)
        self.conditional_y = self.new_discriminator(config.critic, self.pair_channels)
        self.pool_xy = Pool(config.conditional_pool, self.pair_channels, task.crop)
        self.pool_yx = Pool(config.conditional_pool, self.pair_channels, task.crop)
        if config.lambdas.perceptual:
            self.vgg = Vgg(VGGS[config.vgg], position=0)

        # Early epochs run over the pairs, and late ones over the unpaired images. If a run has only one of the two,
        # all epochs run over that.
        pair_count = len(task.selection.pairs)
        longest_unpaired = max(len(scenes) for scenes in task.selection.unpaired.values())
        self._early_epoch_scenes = pair_count if pair_count else longest_unpaired
        self._late_epoch_scenes = longest_unpaired if task.selection.unpaired_count else pair_count
        self._total_steps = self.steps
        # Rounding first stops a floating-point error from adding a step.
        self._paired_steps = math.ceil(round(self._paired_share() * self._total_steps, 6))

    def _paired_share(self) -> float:
        """Return the share of all steps that train on pairs."""
        if not self.task.selection.pairs:
            return 0.0
        if not self.task.selection.unpaired_count:
            return 1.0
        if self.config.paired_share is not None:
            return self.config.paired_share
        return self.steps_in(self.config.epochs * _PAIRED_EPOCH_SHARE) / self.steps_in(self.config.epochs)

    def steps_in(self, epochs: float) -> int:
        early_epochs = min(epochs, self.config.epochs * _PAIRED_EPOCH_SHARE)
        late_epochs = epochs - early_epochs
        return self.batches_of(early_epochs * self._early_epoch_scenes + late_epochs * self._late_epoch_scenes)

    def needs(self, step: int) -> BatchSpec:
        if self.config.schedule == "sequential":
            paired = step < self._paired_steps
        else:
            # True at step 0, and whenever step · paired_steps / total_steps reaches another whole number.
            paired = (step * self._paired_steps) % self._total_steps < self._paired_steps
        return PAIRED if paired else UNPAIRED

    def _conditional_inputs(self, cycle: Cycle) -> tuple[_ConditionalInputs, _ConditionalInputs]:
        """Return the inputs of D3 and of D4. Gradients flow through a generated condition too."""
        if cycle.paired:
            fake_x, fake_y = self.fakes_with_holes(cycle)
            return (
                _ConditionalInputs(real=cycle.x, fake=fake_x, condition=cycle.y),
                _ConditionalInputs(real=cycle.y, fake=fake_y, condition=cycle.x),
            )
        return (
            _ConditionalInputs(real=cycle.x, fake=cycle.reconstructed_x, condition=cycle.fake_y),
            _ConditionalInputs(real=cycle.y, fake=cycle.reconstructed_y, condition=cycle.fake_x),
        )

    def generator_terms(self, cycle: Cycle) -> Terms:
        terms = super().generator_terms(cycle)
        for_x, for_y = self._conditional_inputs(cycle)
        adversarial_x = lsgan_g_loss(self.conditional_x(for_x.fake, for_x.condition))
        adversarial_y = lsgan_g_loss(self.conditional_y(for_y.fake, for_y.condition))
        if not cycle.paired:
            terms["adversarial_cycle"] = adversarial_x + adversarial_y
            return terms

        terms["adversarial_pair"] = adversarial_x + adversarial_y
        x_modality, y_modality = self.x_modality, self.y_modality
        if self.lambdas["perceptual"]:
            perceptual_y = perceptual(self.vgg, y_modality.rgb(for_y.fake), y_modality.rgb(cycle.y))
            perceptual_x = perceptual(self.vgg, x_modality.rgb(for_x.fake), x_modality.rgb(cycle.x))
            terms["perceptual"] = perceptual_y + perceptual_x
        if self.lambdas["paired"]:
            terms["paired"] = y_modality.distance(for_y.fake, cycle.y) + x_modality.distance(for_x.fake, cycle.x)
        return terms

    def _conditional_loss(self, discriminator: PatchGan, pool: Pool, inputs: _ConditionalInputs) -> Tensor:
        real = torch.cat([inputs.real, inputs.condition], 1)
        fake = pool(torch.cat([inputs.fake, inputs.condition], 1))
        real_scores, fake_scores = self.at_once(discriminator, real, fake)
        return lsgan_d_loss(real_scores, fake_scores)

    def conditional_terms(self, cycle: Cycle) -> Terms:
        """Return the losses of D3 and D4."""
        for_x, for_y = self._conditional_inputs(cycle.detach())
        return {
            "conditional_x": self._conditional_loss(self.conditional_x, self.pool_xy, for_x),
            "conditional_y": self._conditional_loss(self.conditional_y, self.pool_yx, for_y),
        }

    def phases(self) -> Sequence[Phase[Cycle]]:
        return [*super().phases(), Phase(_CONDITIONAL, self.conditional_terms)]
