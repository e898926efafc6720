"""How one direction of tandem learns. That depends on what it gives, and on whether there are pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...backbones.frozen import Features
from ...modalities import Modality
from ...networks.generators import Generator
from ...networks.projected import PixelFeatures, ProjectedDiscriminator, ResNetFeatures
from ..base import Terms
from ..losses import mean
from .config import TandemConfig

_DROPOUT_ON_PAIRS, _DROPOUT_ON_GUESSES = 0.3, 0.8
_SHARES_RATE = 0.01


def _ripple(error: Tensor) -> Tensor:
    """The error between neighbouring pixels, which strided features barely see."""
    return error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()


class Example(NamedTuple):
    source: Tensor
    target: Tensor
    features: Features | None = None


class Guesser(nn.Module):
    """Translates unpaired images, to serve as their other halves."""

    wanted: Tensor
    given: Tensor

    def __init__(self, target: Modality, balance: bool) -> None:
        super().__init__()
        self._target, self._rate = target, _SHARES_RATE * balance
        self.register_buffer("wanted", torch.zeros(target.encoded_channels))
        self.register_buffer("given", torch.zeros(target.encoded_channels))

    @torch.no_grad()
    def forward(self, network: Generator, source: Tensor, features: Features | None, real: Tensor) -> Example:
        """`real` is any batch of the target modality."""
        prediction = network(source, features)
        self.wanted.lerp_(real.mean((0, 2, 3)), self._rate)
        self.given.lerp_(prediction.mean((0, 2, 3)), self._rate)
        return Example(source, self._target.pseudo_labels(prediction, self.wanted, self.given), features)


def reading_terms(network: Generator, pairs: Example, guessed: Example | None) -> Terms:
    """For a target with one right answer: match the pairs, and keep to guessed classes with most features hidden."""
    distance = network.target.distance
    terms = {"paired": distance(network(pairs.source, pairs.features, _DROPOUT_ON_PAIRS), pairs.target)}
    if guessed and network.target.is_categorical:
        hindered = network(guessed.source, guessed.features, _DROPOUT_ON_GUESSES)
        terms["consistency"] = distance(hindered, guessed.target, balanced=False)
    return terms


class Painting(NamedTuple):
    """Generated and real images, their features, and what both are judged against."""

    condition: Tensor
    weights: Tensor
    fake: Tensor
    real: Tensor
    fake_features: Sequence[Tensor]
    real_features: Sequence[Tensor]

    def weighted(self, losses: Tensor) -> Tensor:
        weights = F.adaptive_avg_pool2d(self.weights, (losses.shape[2], losses.shape[3]))
        return (losses.mean(1, keepdim=True) * weights).mean()


class Tutor(nn.Module):
    """For a target that must look real: a critic on fixed features. With no source, it is unconditional."""

    def __init__(self, config: TandemConfig, source: Modality | None, target: Modality) -> None:
        super().__init__()
        self._source, self._target, self._balance = source, target, config.balance
        self.eyes = (
            ResNetFeatures() if config.backbones and target.is_8bit_image else PixelFeatures(target.encoded_channels)
        )
        self.critic = ProjectedDiscriminator(
            config.critic, self.eyes.channels, source.encoded_channels if source else 0
        )

    def forward(self, source: Tensor, fake: Tensor, real: Tensor) -> Painting:
        weights = (
            self._source.pixel_weights(source) if self._source and self._balance else torch.ones_like(source[:, :1])
        )
        condition, fake = source if self._source else source[:, :0], self._target.with_holes(fake, real)
        return Painting(condition, weights, fake, real, self.eyes(fake), self.eyes(real))

    def _readback(self, reading: Tensor, p: Painting) -> Tensor:
        assert self._source
        condition = F.interpolate(p.condition, reading.shape[2:], mode="nearest-exact")
        return self._source.distance(self._source.activate(reading), condition)

    def discriminator_terms(self, p: Painting) -> Terms:
        real = self.critic(p.real_features, p.condition)
        fake = self.critic([layer.detach() for layer in p.fake_features], p.condition)
        hinges = (F.relu(1 - r.scores) + F.relu(1 + f.scores) for r, f in zip(real, fake, strict=True))
        terms = {"critic": mean(map(p.weighted, hinges))}
        if self._source:
            terms["critic_readback"] = mean(self._readback(verdict.reading, p) for verdict in real)
        return terms

    def generator_terms(self, p: Painting) -> Terms:
        verdicts = self.critic(p.fake_features, p.condition)
        terms = {"adversarial": mean(p.weighted(F.softplus(-verdict.scores)) for verdict in verdicts)}
        if self._source:
            layers = zip(p.fake_features, p.real_features, strict=True)
            error = p.fake - p.real
            terms |= {
                "pixel": p.weighted(error.abs()) + _ripple(error),
                "perceptual": mean(p.weighted((fake - real).abs()) for fake, real in layers),
                "readback": mean(self._readback(verdict.reading, p) for verdict in verdicts),
            }
        return terms
