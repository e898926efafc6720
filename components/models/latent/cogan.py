"""CoGAN (Liu and Tuzel, 2016): two GANs, one for each modality, coupled by shared weights.

The generators share all layers but the last, and the discriminators all but the first. Both generators decode the
same z, so they learn to give matching images although the real images x1 and x2 are unpaired. Summed over i = 1, 2:

    D1, D2:  critic      = −log Di(xi) − log(1 − Di(Gi(z)))
    G1, G2:  adversarial = −log Di(Gi(z))
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...data.loader import UNPAIRED, BatchSpec
from ...networks import priors
from ...networks.generators import Generator
from ...networks.latent import DecoderConfig, Discriminator
from ..base import Batch, Model, Phase, Route, Sampling, Task, Terms
from ..losses import summed_bce
from .base import PAPER, SMALL_ADVERSARIAL, WithDiscriminator, discriminator_shape, sized_settings
from .gan import GanLambdas

_WITHOUT_PAIRS = {"pairs": 0, "unpaired": "disjoint", "encoding": "palette"}


class CoGanConfig(WithDiscriminator):
    """The settings of `cogan`."""

    modality_count = 2

    lambdas: GanLambdas = GanLambdas()


class CoGan(Model[CoGanConfig, list[Tensor]]):
    """`generators`, `critics` and every list of images here have one entry for each modality, in the run's order."""

    summary = "Generates matching images of two modalities, from unpaired images. It does not translate."
    pair_use = "none"
    schema = CoGanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, **_WITHOUT_PAIRS, "weight_decay": 5e-4},
        "small": {**SMALL_ADVERSARIAL, **_WITHOUT_PAIRS, "steps": 2000},
    }

    def __init__(self, config: CoGanConfig, task: Task) -> None:
        super().__init__(config, task)
        task.check_unpaired()
        task.check_whole(config.model)
        modalities = task.modalities.values()
        generator = DecoderConfig(**sized_settings(config.generator, "generator", task, config.latent))
        discriminator = discriminator_shape(config.critic, task)
        self.generators: Any = nn.ModuleList(Generator(generator, None, modality) for modality in modalities)
        self.critics: Any = nn.ModuleList(
            Discriminator(discriminator, modality.encoded_channels) for modality in modalities
        )
        self._share_layers()

    def _share_layers(self) -> None:
        """Give the second GAN the first one's layers, except for those next to the image."""
        first_generator, second_generator = self.generators
        for layer in range(len(first_generator.body) - 1):
            second_generator.body[layer] = first_generator.body[layer]

        first_discriminator, second_discriminator = self.critics
        for layer in range(1, len(first_discriminator.trunk)):
            second_discriminator.trunk[layer] = first_discriminator.trunk[layer]
        second_discriminator.head = first_discriminator.head

    def forward(self, batch: Batch) -> list[Tensor]:
        return [batch.unpaired[name] for name in self.config.modalities]

    def _generate(self, reals: list[Tensor]) -> list[Tensor]:
        """Return G1(z) and G2(z) for one new z, with the unknown pixels of `reals`. The shared layers run once."""
        z = priors.sample(self.config.prior, len(reals[0]), self.config.latent, reals[0].device)
        shared_features = self.generators[0].body[:-1](z)
        fakes = []
        for generator, real in zip(self.generators, reals, strict=True):
            output_layer = generator.body[-1]
            fake = generator.target.activate(output_layer(shared_features))
            fakes.append(generator.target.with_holes(fake, real))
        return fakes

    def _discriminate(self, images: list[Tensor]) -> list[Tensor]:
        """Return the logits (N, 1) of each modality's discriminator."""
        return [discriminator(x) for discriminator, x in zip(self.critics, images, strict=True)]

    def discriminator_terms(self, reals: list[Tensor]) -> Terms:
        with torch.no_grad():
            fakes = self._generate(reals)
        return {"critic": summed_bce(ones=self._discriminate(reals), zeros=self._discriminate(fakes))}

    def generator_terms(self, reals: list[Tensor]) -> Terms:
        return {"adversarial": summed_bce(ones=self._discriminate(self._generate(reals)))}

    def phases(self) -> Sequence[Phase[list[Tensor]]]:
        return Phase(("critics",), self.discriminator_terms), Phase(("generators",), self.generator_terms)

    def routes(self) -> Sequence[Route]:
        return ()

    def samplers(self) -> Sequence[Sampling]:
        return [
            Sampling(name, f"generators.{index}", self.config.prior)
            for index, name in enumerate(self.config.modalities)
        ]

    def needs(self, step: int) -> BatchSpec:
        return UNPAIRED
