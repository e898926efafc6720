"""UNIT (Liu et al., 2017): a VAE-GAN for each of two domains, with one latent space for both.

Domain i has an encoder Ei, a decoder Gi and a discriminator Di, and j is the other domain. The latent is a feature
map, zi = Ei(xi) + noise of unit variance. The translation into domain j is Gj(zi), and encoding that again gives zi'.
Each step updates the discriminators and then the rest. Summed over both domains:

    Di:      critic         = −log Di(xi) − log(1 − Di(Gi(zj)))
    Ei, Gi:  adversarial    = −log Di(Gi(zj))
             reconstruction = |Gi(zi) − xi|
             cycle          = |Gi(zi') − xi|
             kl             = mean of Ei(xi)²
             cycle_kl       = mean of Ej(Gj(zi))²

With the variance fixed at 1, the KL to N(0, I) is proportional to the squared mean.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ...data.loader import UNPAIRED, BatchSpec
from ...networks.generators import Generator
from ...networks.patchgan import PatchGan, PatchGanConfig
from ...networks.unit import UnitGeneratorConfig
from ..base import Batch, Model, Phase, Route, Task, Terms
from ..config import Lambdas
from ..losses import nonsaturating_g_loss, sum_terms, summed_bce
from .base import PAPER_DATA, SMALL_RESNET, SMALL_TRAINING, TwoModalities

_DOMAINS = (0, 1)
"""The indices of x and y in the model's lists."""


def _other(domain: int) -> int:
    return 1 - domain


class UnitLambdas(Lambdas):
    """The weights of the encoders' and decoders' terms."""

    adversarial: NonNegativeFloat = 10
    reconstruction: NonNegativeFloat = 100
    cycle: NonNegativeFloat = 100
    kl: NonNegativeFloat = 0.1
    cycle_kl: NonNegativeFloat = 0.1


class UnitConfig(TwoModalities):
    """The settings of `unit`."""

    generator: UnitGeneratorConfig = UnitGeneratorConfig(blocks=3)
    critic: PatchGanConfig = PatchGanConfig(norm="none")
    lambdas: UnitLambdas = UnitLambdas()


class DomainPass(NamedTuple):
    """One domain's batch on its way to the other domain."""

    real: Tensor
    """The real images, (N, C, H, W)."""
    mean: Tensor
    """The mean of their latent, (N, channels, h, w)."""
    z: Tensor
    """A sample of that latent."""
    translated: Tensor
    """z decoded in the other domain."""


class Unit(Model[UnitConfig, list[DomainPass]]):
    """`encoders`, `decoders` and `critics` have an entry for each domain.

    `shared` holds the last block of both encoders, and then the first block of both decoders.
    """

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

    served: nn.ModuleList
    """The translators that are saved, x → y and y → x. They share their weights with the networks being trained."""

    def __init__(self, config: UnitConfig, task: Task) -> None:
        super().__init__(config, task)
        shape = config.generator
        task.check_unpaired()
        task.check_crop("generator", shape.smallest, shape.multiple)
        task.check_crop("critic", config.critic.smallest)
        self.modalities = list(task.modalities.values())
        channels = [modality.encoded_channels for modality in self.modalities]
        self.encoders = nn.ModuleList(shape.encoder(count) for count in channels)
        self.shared = nn.ModuleList([shape.shared_block(), shape.shared_block()])
        self.decoders = nn.ModuleList(shape.decoder(count) for count in channels)
        self.critics = nn.ModuleList(PatchGan(config.critic, count) for count in channels)
        self.served = nn.ModuleList()
        for source in _DOMAINS:
            target = _other(source)
            body = nn.Sequential(self.encoders[source], *self.shared, self.decoders[target])
            self.served.append(Generator(shape, self.modalities[source], self.modalities[target], body))

    def encode(self, domain: int, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latent's mean and a sample of it. In evaluation mode the sample is the mean."""
        mean = self.shared[0](self.encoders[domain](images))
        z = mean + torch.randn_like(mean) if self.training else mean
        return mean, z

    def decode(self, domain: int, z: Tensor) -> Tensor:
        """Return the images of `domain` for a latent from either encoder."""
        output = self.decoders[domain](self.shared[1](z))
        return self.modalities[domain].activate(output)

    def forward(self, batch: Batch) -> list[DomainPass]:
        passes = []
        for domain, name in enumerate(self.config.modalities):
            real = batch.unpaired[name]
            mean, z = self.encode(domain, real)
            passes.append(DomainPass(real, mean, z, translated=self.decode(_other(domain), z)))
        return passes

    def _fake_in(self, domain: int, passes: list[DomainPass]) -> Tensor:
        """Return the translations into `domain`, with the unknown pixels of its real images."""
        return self.modalities[domain].with_holes(passes[_other(domain)].translated, passes[domain].real)

    def discriminator_terms(self, passes: list[DomainPass]) -> Terms:
        real_logits = [self.critics[domain](passes[domain].real) for domain in _DOMAINS]
        fake_logits = [self.critics[domain](self._fake_in(domain, passes).detach()) for domain in _DOMAINS]
        return {"critic": summed_bce(ones=real_logits, zeros=fake_logits)}

    def _domain_terms(self, domain: int, passes: list[DomainPass]) -> Terms:
        modality = self.modalities[domain]
        real, mean, z, translated = passes[domain]
        cycle_mean, cycle_z = self.encode(_other(domain), translated)
        return {
            "adversarial": nonsaturating_g_loss(self.critics[domain](self._fake_in(domain, passes))),
            "reconstruction": modality.distance(self.decode(domain, z), real),
            "cycle": modality.distance(self.decode(domain, cycle_z), real),
            "kl": mean.to(real.dtype).square().mean(),
            "cycle_kl": cycle_mean.to(real.dtype).square().mean(),
        }

    def generator_terms(self, passes: list[DomainPass]) -> Terms:
        return sum_terms([self._domain_terms(domain, passes) for domain in _DOMAINS])

    def phases(self) -> Sequence[Phase[list[DomainPass]]]:
        return (
            Phase(("critics",), self.discriminator_terms),
            Phase(("encoders", "shared", "decoders"), self.generator_terms),
        )

    def routes(self) -> Sequence[Route]:
        x_name, y_name = self.config.modalities
        return Route(x_name, y_name, "served.0"), Route(y_name, x_name, "served.1")

    def needs(self, step: int) -> BatchSpec:
        return UNPAIRED
