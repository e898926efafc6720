"""UNIT (Liu et al., 2017): a VAE-GAN for each modality, with one latent space for both."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ...data.loader import UNPAIRED, BatchSpec
from ...networks.generators import Generator
from ...networks.halves import BridgedConfig
from ...networks.patchgan import PatchGan, PatchGanConfig
from ..base import Batch, Model, Phase, Route, Task, Terms
from ..config import Lambdas
from ..losses import nonsaturating_g_loss, sum_terms, summed_bce
from .base import PAPER_DATA, SMALL_RESNET, SMALL_TRAINING, TwoModalities


class UnitLambdas(Lambdas):
    adversarial: NonNegativeFloat = 10
    reconstruction: NonNegativeFloat = 100
    cycle: NonNegativeFloat = 100
    kl: NonNegativeFloat = 0.1
    cycle_kl: NonNegativeFloat = 0.1


class UnitConfig(TwoModalities):
    generator: BridgedConfig = BridgedConfig(blocks=3)
    critic: PatchGanConfig = PatchGanConfig(norm="none")
    lambdas: UnitLambdas = UnitLambdas()


class Crossed(NamedTuple):
    """One side's real images, their latent's mean, a sample of it, and their translation."""

    real: Tensor
    mean: Tensor
    z: Tensor
    translated: Tensor


class Unit(Model[UnitConfig, list[Crossed]]):
    """Side 0 is x, and side 1 is y."""

    summary = "Both directions from unpaired images, through a shared latent."
    pair_use = "none"
    schema = UnitConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {
            **PAPER_DATA,
            "pairs": 0,
            "lr": 1e-4,
            "weight_decay": 1e-4,
            "generator": {"blocks": 3},
            "critic": {"norm": "none"},
        },
        "small": {
            **SMALL_TRAINING,
            "pairs": 0,
            "encoding": "palette",
            "steps": 2000,
            "generator": {**SMALL_RESNET, "levels": 2, "blocks": 1},
        },
    }

    def __init__(self, config: UnitConfig, task: Task) -> None:
        super().__init__(config, task)
        shape, self.kinds = config.generator, list(task.modalities.values())
        task.check_unpaired()
        task.check_crop("generator", shape.smallest, shape.multiple)
        task.check_crop("critic", config.critic.smallest)
        self.encoders = nn.ModuleList(shape.encoder(kind.encoded_channels) for kind in self.kinds)
        self.shared = nn.ModuleList(shape.shared() for _ in range(2))
        self.decoders = nn.ModuleList(shape.decoder(kind.encoded_channels) for kind in self.kinds)
        self.critics = nn.ModuleList(PatchGan(config.critic, kind.encoded_channels) for kind in self.kinds)
        bodies = (nn.Sequential(self.encoders[side], *self.shared, self.decoders[1 - side]) for side in (0, 1))
        self.served = nn.ModuleList(
            Generator(shape, self.kinds[i], self.kinds[1 - i], body) for i, body in enumerate(bodies)
        )

    def encode(self, side: int, images: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean, and a sample of it with unit variance."""
        mean = self.shared[0](self.encoders[side](images))
        return mean, mean + torch.randn_like(mean) if self.training else mean

    def decode(self, side: int, z: Tensor) -> Tensor:
        return self.kinds[side].activate(self.decoders[side](self.shared[1](z)))

    def forward(self, batch: Batch) -> list[Crossed]:
        sides = []
        for side, name in enumerate(self.config.modalities):
            mean, z = self.encode(side, batch.unpaired[name])
            sides.append(Crossed(batch.unpaired[name], mean, z, self.decode(1 - side, z)))
        return sides

    def _shown(self, side: int, sides: list[Crossed]) -> Tensor:
        """The translations into this side, with the holes of its real images."""
        return self.kinds[side].with_holes(sides[1 - side].translated, sides[side].real)

    def discriminator_terms(self, sides: list[Crossed]) -> Terms:
        real = [critic(own.real) for critic, own in zip(self.critics, sides, strict=True)]
        return {"critic": summed_bce(real, [self.critics[side](self._shown(side, sides).detach()) for side in (0, 1)])}

    def generator_terms(self, sides: list[Crossed]) -> Terms:
        terms = []
        for side, (kind, own) in enumerate(zip(self.kinds, sides, strict=True)):
            mean_again, z_again = self.encode(1 - side, own.translated)
            terms.append(
                {
                    "adversarial": nonsaturating_g_loss(self.critics[side](self._shown(side, sides))),
                    "reconstruction": kind.distance(self.decode(side, own.z), own.real),
                    "cycle": kind.distance(self.decode(side, z_again), own.real),
                    "kl": own.mean.to(own.real.dtype).square().mean(),
                    "cycle_kl": mean_again.to(own.real.dtype).square().mean(),
                }
            )
        return sum_terms(terms)

    def phases(self) -> Sequence[Phase[list[Crossed]]]:
        return Phase(("critics",), self.discriminator_terms), Phase(
            ("encoders", "shared", "decoders"), self.generator_terms
        )

    def routes(self) -> Sequence[Route]:
        x, y = self.config.modalities
        return Route(x, y, "served.0"), Route(y, x, "served.1")

    def needs(self, step: int) -> BatchSpec:
        return UNPAIRED
