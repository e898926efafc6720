"""Networks between whole images of one size and latent vectors: DCGAN's convolutions, or fully connected layers."""

from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from ..modalities.base import full_precision
from ..settings import Settings, Size
from .layers import BatchNorm, RunningNorm, initialise


class Shape(Settings):
    layers: Literal["convolutions", "dense"] = "convolutions"
    width: PositiveInt = 64
    """The channels next to the image, which double at each level. For dense layers, the units in each."""
    levels: int = Field(4, ge=1, le=8)
    """How many times the image is halved, or the number of dense layers."""
    batch_norm: bool = True
    """For convolutions."""

    @property
    def multiple(self) -> int:
        """Height and width must be multiples of this."""
        return 1 if self.layers == "dense" else 2**self.levels

    def widths(self) -> list[int]:
        return [self.width * (1 if self.layers == "dense" else min(2**level, 8)) for level in range(self.levels)]


class Sized(Shape):
    size: Size
    latent: PositiveInt = 1

    @property
    def grid(self) -> tuple[int, int]:
        """The size of the innermost feature map."""
        return (1, 1) if self.layers == "dense" else (self.size[0] // self.multiple, self.size[1] // self.multiple)

    @property
    def inner(self) -> int:
        """How many numbers the innermost feature map holds."""
        return self.widths()[-1] * self.grid[0] * self.grid[1]


class DecoderConfig(Sized):
    type: Literal["decoder"] = "decoder"

    def build(self, inputs: int, outputs: int) -> nn.Sequential:
        """Its last module alone depends on `outputs`."""
        widths = self.widths()[::-1]
        if self.layers == "dense":
            pixels = nn.Linear(self.width, outputs * self.size[0] * self.size[1])
            return nn.Sequential(
                *dense(self.latent, *widths), nn.Sequential(pixels, nn.Unflatten(1, (outputs, *self.size)))
            )

        def activated(width: int) -> list[nn.Module]:
            return [RunningNorm(width) if self.batch_norm else nn.Identity(), nn.ReLU()]

        layers = [
            nn.Unflatten(1, (-1, 1, 1)),
            nn.ConvTranspose2d(self.latent, widths[0], self.grid),
            *activated(widths[0]),
        ]
        for before, after in pairwise(widths):
            layers += [nn.ConvTranspose2d(before, after, 4, 2, 1), *activated(after)]
        return initialise(nn.Sequential(*layers, nn.ConvTranspose2d(self.width, outputs, 4, 2, 1)))


class AutoEncoderConfig(Sized):
    type: Literal["autoencoder"] = "autoencoder"
    posterior: Literal["point", "gaussian", "implicit"] = "point"

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(Encoder(self, inputs), self.decoder().build(0, outputs))

    def decoder(self) -> DecoderConfig:
        return DecoderConfig(**self.model_dump(exclude={"type", "posterior"}))


def dense(*widths: int) -> nn.Sequential:
    """Fully connected layers, each with its activation."""
    return nn.Sequential(*(nn.Sequential(nn.Linear(a, b), nn.LeakyReLU(0.2)) for a, b in pairwise(widths)))


class Trunk(nn.ModuleList):
    """From an image to each level's features. The last are flat."""

    def __init__(self, config: Sized, inputs: int, norm: type[nn.Module]) -> None:
        widths = config.widths()
        if config.layers == "dense":
            first, *rest = dense(inputs * config.size[0] * config.size[1], *widths)
            super().__init__([nn.Sequential(nn.Flatten(), first), *rest])
            return
        super().__init__()
        for level, (before, after) in enumerate(pairwise([inputs, *widths])):
            normed = norm(after) if level and config.batch_norm else nn.Identity()
            self.append(initialise(nn.Sequential(nn.Conv2d(before, after, 4, 2, 1), normed, nn.LeakyReLU(0.2))))

    def forward(self, x: Tensor) -> list[Tensor]:
        features = [x := level(x) for level in self]
        return [*features[:-1], x.flatten(1)]


class Encoder(nn.Module):
    """Gives an image's code. While it trains, one with a posterior gives a sample of it."""

    def __init__(self, config: AutoEncoderConfig, inputs: int) -> None:
        super().__init__()
        self._posterior, self._latent = config.posterior, config.latent
        self.trunk = Trunk(config, inputs, RunningNorm)
        self.head: nn.Module = nn.Linear(config.inner, config.latent * (2 if config.posterior == "gaussian" else 1))
        if config.posterior == "implicit":
            hidden = 8 * config.latent
            self.head = nn.Linear(config.inner, hidden)
            self.mix = dense(hidden + config.latent, hidden).append(nn.Linear(hidden, config.latent))

    def gaussian(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A sample, the mean, and the logarithm of the variance."""
        mean, log_variance = full_precision(self.head(self.trunk(x)[-1])).chunk(2, 1)
        return draw(mean, log_variance) if self.training else mean, mean, log_variance

    def forward(self, x: Tensor) -> Tensor:
        if self._posterior == "gaussian":
            return self.gaussian(x)[0]
        code = full_precision(self.head(self.trunk(x)[-1]))
        if self._posterior == "implicit":
            noise = (torch.randn if self.training else torch.zeros)(len(x), self._latent, device=x.device)
            code = full_precision(self.mix(torch.cat([code, noise], 1)) + noise)
        return code


def draw(mean: Tensor, log_variance: Tensor) -> Tensor:
    return mean + (log_variance / 2).exp() * torch.randn_like(mean)


class Discriminator(nn.Module):
    """One logit for a whole image or, if it has `joint` inputs, for an image and a vector together."""

    def __init__(self, config: Sized, inputs: int, joint: int = 0) -> None:
        super().__init__()
        self.trunk = Trunk(config, inputs, BatchNorm)
        self.inner, hidden = config.inner, 2 * config.widths()[-1]
        self.head = nn.Linear(hidden if joint else config.inner, 1)
        if joint:
            self.image, self.vector, self.merge = (
                dense(config.inner, hidden),
                dense(joint, hidden, hidden),
                dense(3 * hidden, hidden),
            )

    def judge(self, features: Tensor, vector: Tensor | None = None) -> Tensor:
        """From the trunk's last features."""
        if vector is not None:
            image, vector = self.image(features), self.vector(vector)
            features = self.merge(torch.cat([image, vector, image * vector], 1))
        return full_precision(self.head(features))

    def forward(self, x: Tensor, vector: Tensor | None = None) -> Tensor:
        return self.judge(self.trunk(x)[-1], vector)
