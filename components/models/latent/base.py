"""Settings, presets and base classes for the models of one modality. For these, `pairs` counts training images."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeVar

from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from ...data.loader import PAIRED, BatchSpec
from ...errors import UserError
from ...networks import priors
from ...networks.generators import Generator
from ...networks.latent import (
    AutoEncoderConfig,
    DecoderConfig,
    Discriminator,
    Encoder,
    NetworkShape,
    Posterior,
    SizedShape,
)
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
SMALL_ADVERSARIAL: dict[str, Any] = {**SMALL, "critic": {"width": 32, "levels": 3}}
_MAX_DENSE_WEIGHTS = 2**28


class LatentConfig(RunConfig):
    """The settings of every model with a latent vector."""

    modality_count: ClassVar[int] = 1

    latent: PositiveInt = 100
    """The length of the latent vector."""
    prior: priors.Prior = "gaussian"

    @model_validator(mode="after")
    def _check_latent(self) -> Self:
        if len(self.modalities) != self.modality_count:
            count = "one modality" if self.modality_count == 1 else "two modalities"
            raise ValueError(f"this model takes {count}, not {len(self.modalities)}")
        if self.prior in priors.PLANAR and self.latent % 2:
            raise ValueError(f"the {self.prior} prior needs an even `latent`")
        return self


class WithGenerator(LatentConfig):
    """Adds the shape of the decoder. An encoder mirrors it."""

    generator: NetworkShape = NetworkShape()


class WithDiscriminator(WithGenerator):
    """Adds the shape of the discriminator of images."""

    critic: NetworkShape = NetworkShape()


def sized_settings(shape: NetworkShape, key: str, task: Task, latent: int = 1) -> dict[str, Any]:
    """Check that `shape` suits the task's images, and return the fields of a `SizedShape` for them.

    `key` is the shape's key in the run's settings, for error messages.
    """
    task.check_crop(key, 2 * shape.multiple, shape.multiple)
    channels = max(modality.encoded_channels for modality in task.modalities.values())
    image_values = task.crop[0] * task.crop[1] * channels
    if shape.layers == "dense" and image_values * shape.width > _MAX_DENSE_WEIGHTS:
        raise UserError(f"the {key}'s dense layers would be too large; lower `size` or `{key}.width`")
    return {**shape.model_dump(), "size": task.crop, "latent": latent}


def discriminator_shape(shape: NetworkShape, task: Task) -> SizedShape:
    """Complete a run's `critic` settings with the size of the task's images."""
    return SizedShape(**sized_settings(shape, "critic", task))


Config = TypeVar("Config", bound=WithGenerator)


class OneModality(Model[Config, Tensor]):
    """A model with a `decoder` from latent vectors to images. Its phases share only the batch of real images."""

    pair_use = "needed"

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        task.check_pairs(config.model)
        task.check_whole(config.model)
        self.modality_name = config.modalities[0]
        self.modality = task.modalities[self.modality_name]
        self.generator_settings = sized_settings(config.generator, "generator", task, config.latent)
        self.decoder = Generator(DecoderConfig(**self.generator_settings), None, self.modality)

    def new_discriminator(self, shape: NetworkShape, vector_length: int = 0) -> Discriminator:
        """Build a discriminator of images or, with a `vector_length`, of images together with their codes."""
        return Discriminator(discriminator_shape(shape, self.task), self.modality.encoded_channels, vector_length)

    def sample_prior(self, x: Tensor) -> Tensor:
        """Sample (N, latent) codes from the prior: as many as `x` has images, and on its device."""
        return priors.sample(self.config.prior, len(x), self.config.latent, x.device)

    def generate(self, z: Tensor, real: Tensor) -> Tensor:
        """Decode `z` for a discriminator. The fakes get the unknown pixels of `real`, so those reveal nothing."""
        return self.modality.with_holes(self.decoder(z), real)

    def forward(self, batch: Batch) -> Tensor:
        return batch.paired[self.modality_name]

    def routes(self) -> Sequence[Route]:
        return ()

    def samplers(self) -> Sequence[Sampling]:
        return [Sampling(self.modality_name, "decoder", self.config.prior)]

    def needs(self, step: int) -> BatchSpec:
        return PAIRED


class WithEncoder(OneModality[Config]):
    """A model that also has an `encoder`. Its one route reconstructs an image."""

    posterior: ClassVar[Posterior] = "point"

    served: Generator
    """The auto-encoder that is saved, x → G(Enc(x)). It shares its weights with `encoder` and `decoder`."""

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        shape = AutoEncoderConfig(**self.generator_settings, posterior=self.posterior)
        self.encoder = Encoder(shape, self.modality.encoded_channels)
        self.served = Generator(shape, self.modality, self.modality, nn.Sequential(self.encoder, self.decoder.body))

    def reconstruct(self, x: Tensor) -> Tensor:
        """Return G(Enc(x))."""
        reconstruction: Tensor = self.served(x)
        return reconstruction

    def routes(self) -> Sequence[Route]:
        return [Route(self.modality_name, self.modality_name, "served")]
