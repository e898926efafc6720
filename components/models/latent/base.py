"""What models of one modality share. `pairs` counts their images."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar

from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from ...data.loader import PAIRED, BatchSpec
from ...errors import UserError
from ...networks import priors
from ...networks.generators import Generator
from ...networks.latent import AutoEncoderConfig, DecoderConfig, Discriminator, Encoder, Shape, Sized
from ..base import Batch, Model, Route, Sampling, Task
from ..config import RunConfig

PAPER: dict[str, Any] = {
    "size": 64,
    "batch_size": 64,
    "decay": 0,
    "unpaired": "none",
    "augment": {"flip": True},
    "select": "last",
}
SMALL: dict[str, Any] = {
    "size": 32,
    "unpaired": "none",
    "batch_size": 16,
    "steps": 3000,
    "lr": 5e-4,
    "ema": 0.99,
    "augment": {"zoom": (1, 1.2), "flip": True},
    "latent": 32,
    "generator": {"width": 32, "levels": 3},
}
SMALL_CRITIC: dict[str, Any] = {**SMALL, "critic": {"width": 32, "levels": 3}}
_MAX_DENSE_WEIGHTS = 2**28


class LatentConfig(RunConfig):
    modality_count: ClassVar[int] = 1

    latent: PositiveInt = 100
    prior: priors.Prior = "gaussian"

    @model_validator(mode="after")
    def _check_latent(self) -> Self:
        if len(self.modalities) != self.modality_count:
            count = "one modality" if self.modality_count == 1 else "two modalities"
            raise ValueError(f"this model takes {count}, not {len(self.modalities)}")
        if self.prior in priors.PLANAR and self.latent % 2:
            raise ValueError(f"the {self.prior} prior needs an even `latent`")
        return self


class OneConfig(LatentConfig):
    generator: Shape = Shape()


class WithDiscriminator(OneConfig):
    critic: Shape = Shape()


def sized(shape: Shape, what: str, task: Task, latent: int = 1) -> dict[str, Any]:
    """The settings of a network of that shape for the task's images."""
    task.check_crop(what, 2 * shape.multiple, shape.multiple)
    values = task.crop[0] * task.crop[1] * max(kind.encoded_channels for kind in task.modalities.values())
    if shape.layers == "dense" and values * shape.width > _MAX_DENSE_WEIGHTS:
        raise UserError(f"the {what}'s dense layers would be too large; lower `size` or `{what}.width`")
    return {**shape.model_dump(), "size": task.crop, "latent": latent}


Config = TypeVar("Config", bound=OneConfig)


class OneModality(Model[Config, Tensor]):
    """The phases share only the batch of images."""

    pair_use = "needed"

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        task.check_pairs(config.model)
        task.check_whole(config.model)
        (self.name, self.kind), *_ = task.modalities.items()
        self.shape = sized(config.generator, "generator", task, config.latent)
        self.decoder = Generator(DecoderConfig(**self.shape), None, self.kind)

    def new_discriminator(self, shape: Shape, joint: int = 0) -> Discriminator:
        return Discriminator(Sized(**sized(shape, "critic", self.task)), self.kind.encoded_channels, joint)

    def noise(self, like: Tensor) -> Tensor:
        return priors.sample(self.config.prior, len(like), self.config.latent, like.device)

    def fake(self, z: Tensor, real: Tensor) -> Tensor:
        """The decoder's images, with the holes of the real ones."""
        return self.kind.with_holes(self.decoder(z), real)

    def forward(self, batch: Batch) -> Tensor:
        return batch.paired[self.name]

    def routes(self) -> Sequence[Route]:
        return ()

    def samplers(self) -> Sequence[Sampling]:
        return [Sampling(self.name, "decoder", self.config.prior)]

    def needs(self, step: int) -> BatchSpec:
        return PAIRED


class WithEncoder(OneModality[Config]):
    posterior: ClassVar[Any] = "point"

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        both = AutoEncoderConfig(**self.shape, posterior=self.posterior)
        self.encoder = Encoder(both, self.kind.encoded_channels)
        self.served = Generator(both, self.kind, self.kind, nn.Sequential(self.encoder, self.decoder.body))

    def routes(self) -> Sequence[Route]:
        return [Route(self.name, self.name, "served")]
