"""CoGAN (Liu and Tuzel, 2016): two GANs that share their generators' early layers and their critics' late ones."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...data.loader import UNPAIRED, BatchSpec
from ...networks import priors
from ...networks.generators import Generator
from ...networks.latent import DecoderConfig, Discriminator, Sized
from ..base import Batch, Model, Phase, Route, Sampling, Task, Terms
from ..losses import summed_bce
from .base import PAPER, SMALL_CRITIC, WithDiscriminator, sized
from .gan import GanLambdas


class CoGanConfig(WithDiscriminator):
    modality_count = 2

    lambdas: GanLambdas = GanLambdas()


_COUPLED = {"pairs": 0, "unpaired": "disjoint", "encoding": "palette"}


class CoGan(Model[CoGanConfig, list[Tensor]]):
    summary = "Draws matching images of two modalities, from unpaired images. It does not translate."
    pair_use = "none"
    schema = CoGanConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {**PAPER, **_COUPLED, "weight_decay": 5e-4},
        "small": {**SMALL_CRITIC, **_COUPLED, "steps": 2000},
    }

    def __init__(self, config: CoGanConfig, task: Task) -> None:
        super().__init__(config, task)
        task.check_unpaired()
        task.check_whole(config.model)
        shape = DecoderConfig(**sized(config.generator, "generator", task, config.latent))
        kinds, critic = task.modalities.values(), Sized(**sized(config.critic, "critic", task))
        self.generators: Any = nn.ModuleList(Generator(shape, None, kind) for kind in kinds)
        self.critics: Any = nn.ModuleList(Discriminator(critic, kind.encoded_channels) for kind in kinds)
        both: Any = self.generators, self.critics
        (first, second), (first_critic, second_critic) = both
        for layer in range(len(first.body) - 1):
            second.body[layer] = first.body[layer]
        for layer in range(1, config.critic.levels):
            second_critic.trunk[layer] = first_critic.trunk[layer]
        second_critic.head = first_critic.head

    def forward(self, batch: Batch) -> list[Tensor]:
        return [batch.unpaired[name] for name in self.config.modalities]

    def _fakes(self, real: list[Tensor]) -> list[Tensor]:
        z = priors.sample(self.config.prior, len(real[0]), self.config.latent, real[0].device)
        shared = self.generators[0].body[:-1](z)
        fakes = ((g.target, g.target.activate(g.body[-1](shared))) for g in self.generators)
        return [kind.with_holes(fake, x) for (kind, fake), x in zip(fakes, real, strict=True)]

    def _judge(self, images: list[Tensor]) -> list[Tensor]:
        return [critic(x) for critic, x in zip(self.critics, images, strict=True)]

    def discriminator_terms(self, real: list[Tensor]) -> Terms:
        with torch.no_grad():
            fakes = self._fakes(real)
        return {"critic": summed_bce(self._judge(real), self._judge(fakes))}

    def generator_terms(self, real: list[Tensor]) -> Terms:
        return {"adversarial": summed_bce(self._judge(self._fakes(real)), [])}

    def phases(self) -> Sequence[Phase[list[Tensor]]]:
        return Phase(("critics",), self.discriminator_terms), Phase(("generators",), self.generator_terms)

    def routes(self) -> Sequence[Route]:
        return ()

    def samplers(self) -> Sequence[Sampling]:
        return [Sampling(name, f"generators.{i}", self.config.prior) for i, name in enumerate(self.config.modalities)]

    def needs(self, step: int) -> BatchSpec:
        return UNPAIRED
