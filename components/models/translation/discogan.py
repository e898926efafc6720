"""DiscoGAN (Kim et al., 2017): a squared cycle loss through a bottleneck, with discriminators of whole images.

Every third step updates the discriminators, and the others the generators. The terms follow the authors' code, where
r is 0.01 early in training and 0.5 later. Summed over both modalities:

    D:  critic           = ½ (−log D(real) − log(1 − D(fake)))
    G:  adversarial      = (1 − r) · −log D(fake)
        feature_matching = (1 − r) · the squared error between the batch means of D's features of fake and of real,
                           summed over D's levels but the first
        cycle            = r · the mean squared error of the reconstruction
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from ...data.loader import BatchSpec
from ...networks.generators import GeneratorConfig
from ...networks.latent import Discriminator, NetworkShape
from ...networks.unet import UNetConfig
from ..base import Phase, Task, Terms
from ..config import Lambdas
from ..latent.base import discriminator_shape
from ..losses import logistic_d_loss, mean, nonsaturating_g_loss, sum_terms
from .base import SMALL_TRAINING, TwoModalities
from .two_way import DISCRIMINATORS_ONLY, Cycle, TwoWay

_CYCLE_SHARE = {"early": 0.01, "late": 0.5}
"""r, by the stage of a generator step."""
_DISCRIMINATOR_PERIOD = 3


class DiscoLambdas(Lambdas):
    """The weights of the generators' terms."""

    adversarial: NonNegativeFloat = 0.1
    feature_matching: NonNegativeFloat = 0.9
    cycle: NonNegativeFloat = 1


class DiscoConfig(TwoModalities):
    """The settings of `discogan`."""

    generator: GeneratorConfig = UNetConfig()
    critic: NetworkShape = NetworkShape()
    lambdas: DiscoLambdas = DiscoLambdas()
    early_steps: int = Field(10_000, ge=0)
    """For this many steps the cycle loss is scaled by 0.01 and the other terms by 0.99. Then all are scaled by 0.5."""


def _feature_matching_loss(fake_features: Sequence[Tensor], real_features: Sequence[Tensor]) -> Tensor:
    """Return the squared error between batch means of features, summed over the levels."""
    errors = [
        F.mse_loss(fake.mean(0), real.detach().mean(0)) for fake, real in zip(fake_features, real_features, strict=True)
    ]
    return mean(errors) * len(errors)


_BOTTLENECK = {"type": "unet", "skips": False, "levels": 4, "dropout": 0}
_BOTH_PRESETS = {"pairs": 0, "encoding": "palette", "size": 64, "weight_decay": 1e-5}


class DiscoGan(TwoWay[DiscoConfig]):
    """Two encoder-decoders without skips, and DCGAN's discriminator for each modality."""

    summary = "Both directions from unpaired images, at a small size. Shapes may change on the way."
    pair_use = "none"
    schema = DiscoConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            **_BOTH_PRESETS,
            "generator": _BOTTLENECK,
            "batch_size": 64,
            "decay": 0,
            "augment": {"flip": True},
            "select": "last",
        },
        "small": {
            **SMALL_TRAINING,
            **_BOTH_PRESETS,
            "generator": {**_BOTTLENECK, "width": 24, "levels": 3, "norm": "instance"},
            "lambdas": {"cycle": 10},
            "batch_size": 4,
            "steps": 4000,
            "early_steps": 0,
        },
    }

    def __init__(self, config: DiscoConfig, task: Task) -> None:
        super().__init__(config, task, config.generator)
        shape = discriminator_shape(config.critic, task)
        self.critic_y = Discriminator(shape, self.y_modality.encoded_channels)
        self.critic_x = Discriminator(shape, self.x_modality.encoded_channels)

    def _discriminators_with_inputs(self, cycle: Cycle) -> list[tuple[Discriminator, Tensor, Tensor]]:
        """Return each modality's discriminator, real images and fakes."""
        fake_x, fake_y = self.fakes_with_holes(cycle)
        return [(self.critic_x, cycle.x, fake_x), (self.critic_y, cycle.y, fake_y)]

    def discriminator_terms(self, cycle: Cycle) -> Terms:
        return sum_terms(
            {"critic": logistic_d_loss(discriminator(real), discriminator(fake))}
            for discriminator, real, fake in self._discriminators_with_inputs(cycle.detach())
        )

    def generator_terms(self, cycle: Cycle) -> Terms:
        cycle_share = _CYCLE_SHARE[cycle.stage]
        gan_share = 1 - cycle_share
        terms = []
        for discriminator, real, fake in self._discriminators_with_inputs(cycle):
            fake_features = discriminator.trunk(fake)
            real_features = discriminator.trunk(real)
            adversarial = nonsaturating_g_loss(discriminator.logits(fake_features[-1]))
            feature_matching = _feature_matching_loss(fake_features[1:], real_features[1:])
            terms.append({"adversarial": gan_share * adversarial, "feature_matching": gan_share * feature_matching})
        terms.append({"cycle": cycle_share * self.cycle_loss(cycle)})
        return sum_terms(terms)

    def cycle_loss(self, cycle: Cycle) -> Tensor:
        """Return the mean squared error of both reconstructions."""
        return F.mse_loss(cycle.reconstructed_x, cycle.x) + F.mse_loss(cycle.reconstructed_y, cycle.y)

    def phases(self) -> Sequence[Phase[Cycle]]:
        return (
            Phase(("critic_y", "critic_x"), self.discriminator_terms, stages=(DISCRIMINATORS_ONLY,)),
            Phase(("to_y", "to_x"), self.generator_terms, stages=("early", "late")),
        )

    def needs(self, step: int) -> BatchSpec:
        if step % _DISCRIMINATOR_PERIOD == 0:
            stage = DISCRIMINATORS_ONLY
        elif step < self.config.early_steps:
            stage = "early"
        else:
            stage = "late"
        return BatchSpec(paired=False, unpaired=True, stage=stage)
