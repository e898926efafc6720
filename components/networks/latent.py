"""Encoders, decoders and discriminators for whole images of one size: DCGAN's convolutions, or dense layers."""

from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..modalities.base import full_precision
from ..settings import Settings, Size
from .layers import LEAKY_SLOPE, BatchNorm, RunningNorm, doubling_widths, initialise

Posterior = Literal["point", "gaussian", "implicit"]
"""What an encoder gives: one code, a diagonal Gaussian over codes, or codes that are a learnt function of noise."""

_IMPLICIT_UNITS_PER_DIMENSION = 8
"""The hidden units of an implicit posterior, for each dimension of the code."""


class NetworkShape(Settings):
    """What a run's `generator` or `critic` key says about such a network."""

    layers: Literal["convolutions", "dense"] = "convolutions"
    width: PositiveInt = 64
    """The channels next to the image, which double at each level. For dense layers, the units in each."""
    levels: int = Field(4, ge=1, le=8)
    """How many times the image is halved, or the number of dense layers."""
    batch_norm: bool = True
    """Applies to convolutions only."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 1 if self.layers == "dense" else 2**self.levels

    def widths(self) -> list[int]:
        """Return each level's channels or units, from the image inwards."""
        if self.layers == "dense":
            return [self.width] * self.levels
        return doubling_widths(self.width, self.levels)


class SizedShape(NetworkShape):
    """A network's shape, with the size of its images and the length of its latent vector."""

    size: Size
    latent: PositiveInt = 1

    @property
    def grid(self) -> tuple[int, int]:
        """The height and width of the innermost feature map."""
        if self.layers == "dense":
            return 1, 1
        return self.size[0] // self.multiple, self.size[1] // self.multiple

    @property
    def flat_features(self) -> int:
        """The length of the innermost feature map when it is flattened."""
        return self.widths()[-1] * self.grid[0] * self.grid[1]


class DecoderConfig(SizedShape):
    """A decoder or GAN generator, from latent vectors (N, latent) to images (N, outputs, H, W)."""

    type: Literal["decoder"] = "decoder"

    def build(self, inputs: int, outputs: int) -> nn.Sequential:
        """Build the decoder. `inputs` is unused. Only the last module depends on `outputs`, which CoGAN relies on."""
        if self.layers == "dense":
            return self._build_dense(outputs)
        return self._build_convolutional(outputs)

    def _build_dense(self, outputs: int) -> nn.Sequential:
        to_pixels = nn.Linear(self.width, outputs * self.size[0] * self.size[1])
        output_layer = nn.Sequential(to_pixels, nn.Unflatten(1, (outputs, *self.size)))
        return nn.Sequential(*mlp(self.latent, *self.widths()), output_layer)

    def _build_convolutional(self, outputs: int) -> nn.Sequential:
        widths = self.widths()[::-1]
        layers = [
            nn.Unflatten(1, (-1, 1, 1)),
            nn.ConvTranspose2d(self.latent, widths[0], self.grid),
            *self._norm_relu(widths[0]),
        ]
        for in_width, out_width in pairwise(widths):
            layers += [nn.ConvTranspose2d(in_width, out_width, 4, stride=2, padding=1), *self._norm_relu(out_width)]
        layers.append(nn.ConvTranspose2d(self.width, outputs, 4, stride=2, padding=1))
        return initialise(nn.Sequential(*layers))

    def _norm_relu(self, width: int) -> list[nn.Module]:
        return [RunningNorm(width) if self.batch_norm else nn.Identity(), nn.ReLU()]


class AutoEncoderConfig(SizedShape):
    """An encoder and a decoder that mirrors it."""

    type: Literal["autoencoder"] = "autoencoder"
    posterior: Posterior = "point"

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(Encoder(self, inputs), self.decoder().build(0, outputs))

    def decoder(self) -> DecoderConfig:
        """Return the settings of the decoder alone."""
        return DecoderConfig(**self.model_dump(exclude={"type", "posterior"}))


def mlp(*widths: int) -> nn.Sequential:
    """Build fully connected layers between consecutive `widths`, each followed by a leaky ReLU."""
    layers = nn.Sequential()
    for in_width, out_width in pairwise(widths):
        layers.append(nn.Sequential(nn.Linear(in_width, out_width), nn.LeakyReLU(LEAKY_SLOPE)))
    return layers


def reparameterise(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Sample a diagonal Gaussian as mean + std · noise, so that gradients reach both of its parameters."""
    return mean + (log_variance / 2).exp() * torch.randn_like(mean)


class Trunk(nn.ModuleList):
    """The feature extractor of an encoder or a discriminator, with one module for each level."""

    def __init__(self, config: SizedShape, inputs: int, norm: type[nn.Module]) -> None:
        super().__init__()
        widths = config.widths()
        if config.layers == "dense":
            first, *rest = mlp(inputs * config.size[0] * config.size[1], *widths)
            self.extend([nn.Sequential(nn.Flatten(), first), *rest])
        else:
            for level, (in_width, out_width) in enumerate(pairwise([inputs, *widths])):
                conv = nn.Conv2d(in_width, out_width, 4, stride=2, padding=1)
                # As in DCGAN, the layer next to the image has no norm.
                level_norm = norm(out_width) if level > 0 and config.batch_norm else nn.Identity()
                self.append(initialise(nn.Sequential(conv, level_norm, nn.LeakyReLU(LEAKY_SLOPE))))

    def forward(self, x: Tensor) -> list[Tensor]:
        """Return each level's features for images (N, C, H, W). The last are flattened to (N, flat_features)."""
        features = []
        for level in self:
            x = level(x)
            features.append(x)
        features[-1] = x.flatten(1)
        return features


class Encoder(nn.Module):
    """Maps images (N, C, H, W) to codes (N, latent).

    With a Gaussian or implicit posterior, the code is a sample in training mode. In evaluation mode the noise is zero.
    """

    def __init__(self, config: AutoEncoderConfig, inputs: int) -> None:
        super().__init__()
        self._posterior = config.posterior
        self._latent = config.latent
        self.trunk = Trunk(config, inputs, RunningNorm)
        head_outputs = 2 * config.latent if config.posterior == "gaussian" else config.latent
        self.head: nn.Module = nn.Linear(config.flat_features, head_outputs)
        if config.posterior == "implicit":
            # A wider head replaces the one above, and `mix` combines its output with noise. The first is still built,
            # because its initialisation uses random numbers: without it, a seed would give other weights.
            hidden = _IMPLICIT_UNITS_PER_DIMENSION * config.latent
            self.head = nn.Linear(config.flat_features, hidden)
            self.mix = mlp(hidden + config.latent, hidden).append(nn.Linear(hidden, config.latent))

    def _head_output(self, x: Tensor) -> Tensor:
        return full_precision(self.head(self.trunk(x)[-1]))

    def gaussian(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the code, and the mean and log-variance of its Gaussian posterior, each (N, latent)."""
        mean, log_variance = self._head_output(x).chunk(2, 1)
        code = reparameterise(mean, log_variance) if self.training else mean
        return code, mean, log_variance

    def _implicit_code(self, x: Tensor) -> Tensor:
        features = self._head_output(x)
        if self.training:
            noise = torch.randn(len(x), self._latent, device=x.device)
        else:
            noise = torch.zeros(len(x), self._latent, device=x.device)
        return full_precision(self.mix(torch.cat([features, noise], 1)) + noise)

    def forward(self, x: Tensor) -> Tensor:
        if self._posterior == "gaussian":
            code, _, _ = self.gaussian(x)
            return code
        if self._posterior == "implicit":
            return self._implicit_code(x)
        return self._head_output(x)


class Discriminator(nn.Module):
    """Gives one logit (N, 1) for each whole image (N, C, H, W).

    With a `vector_length` it is a joint discriminator of an image and a vector, such as a code or a condition.
    Its head then has an `image` branch and a `vector` branch, and `merge` takes both and their product.
    """

    def __init__(self, config: SizedShape, inputs: int, vector_length: int = 0) -> None:
        super().__init__()
        self.trunk = Trunk(config, inputs, BatchNorm)
        self.flat_features = config.flat_features
        hidden = 2 * config.widths()[-1]
        self.head = nn.Linear(hidden if vector_length else config.flat_features, 1)
        if vector_length:
            self.image = mlp(config.flat_features, hidden)
            self.vector = mlp(vector_length, hidden, hidden)
            self.merge = mlp(3 * hidden, hidden)

    def features(self, x: Tensor) -> Tensor:
        """Return the trunk's last features, (N, flat_features)."""
        features: Tensor = self.trunk(x)[-1]
        return features

    def logits(self, features: Tensor, vector: Tensor | None = None) -> Tensor:
        """Apply the head to `features`. One pass through the trunk can be reused with several vectors."""
        if vector is not None:
            of_image = self.image(features)
            of_vector = self.vector(vector)
            features = self.merge(torch.cat([of_image, of_vector, of_image * of_vector], 1))
        return full_precision(self.head(features))

    def forward(self, x: Tensor, vector: Tensor | None = None) -> Tensor:
        return self.logits(self.features(x), vector)
