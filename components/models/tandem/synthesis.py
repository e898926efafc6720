"""The losses of a synthesis network and of its discriminator. With no pairs, a prediction network uses them too."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...backbones.timm_networks import ResNetFeatures
from ...modalities import Modality
from ...networks.projected import DiscriminatorOutput, PixelFeatures, ProjectedDiscriminator
from ..base import Terms
from ..losses import mean
from .config import TandemConfig


class SynthesisBatch(NamedTuple):
    """Generated and real images with their features, computed once for both the discriminator and the generator."""

    condition: Tensor
    """The network's input (N, C, H, W). For an unconditional discriminator, C is 0."""
    pixel_weights: Tensor
    """(N, 1, H, W), with a mean of 1. They are all 1, except under `balance`, with pairs and an input of labels."""
    fake: Tensor
    real: Tensor
    fake_features: Sequence[Tensor]
    """Four maps, at 1/2, 1/4, 1/8 and 1/16 of the size."""
    real_features: Sequence[Tensor]

    def weighted_mean(self, losses: Tensor) -> Tensor:
        """Average a map of losses (N, C, h, w) at any scale, under the pixel weights."""
        height, width = losses.shape[2:]
        weights = F.adaptive_avg_pool2d(self.pixel_weights, (height, width))
        return (losses.mean(dim=1, keepdim=True) * weights).mean()


class SynthesisLoss(nn.Module):
    """The GAN objective of one route, on fixed features of the images. It has no trained weights of its own.

    The discriminator has a head for each of the three coarser scales. At each position a head gives an unconditional
    real-or-fake logit and an embedding. The final logit is the first plus the dot product of the embedding and the
    condition at that position. The head also predicts that condition from the features alone.

    With no pairs, the constructor's `source` is None. The generated and the real images are then unrelated, so the
    discriminator is unconditional and only the adversarial terms remain.
    """

    def __init__(self, config: TandemConfig, source: Modality | None, target: Modality) -> None:
        super().__init__()
        self._config = config
        self._source = source
        self._target = target
        self.feature_extractor: ResNetFeatures | PixelFeatures
        if config.backbones and target.is_8bit_image:
            self.feature_extractor = ResNetFeatures()
        else:
            self.feature_extractor = PixelFeatures(target.encoded_channels)

    def new_discriminator(self) -> ProjectedDiscriminator:
        """Build a discriminator that fits this loss's features and condition."""
        condition_channels = self._source.encoded_channels if self._source else 0
        return ProjectedDiscriminator(self._config.critic, self.feature_extractor.channels, condition_channels)

    def forward(self, source: Tensor, fake: Tensor, real: Tensor) -> SynthesisBatch:
        """Extract the features of `fake`, the network's output for `source`, and of `real`. All are (N, C, H, W)."""
        if self._source and self._config.balance:
            pixel_weights = self._source.pixel_weights(source)
        else:
            pixel_weights = torch.ones_like(source[:, :1])
        condition = source if self._source else source[:, :0]
        # Real images may have "holes": pixels with no value, such as unlabelled ones or a depth sensor's gaps. The fake
        # gets the same holes, so that the discriminator cannot tell the two apart by them.
        fake = self._target.with_holes(fake, real)
        fake_features = self.feature_extractor(fake)
        real_features = self.feature_extractor(real)
        return SynthesisBatch(condition, pixel_weights, fake, real, fake_features, real_features)

    def discriminator_terms(self, discriminator: nn.Module, batch: SynthesisBatch) -> Terms:
        """Return the discriminator's hinge loss, `critic`, and its auxiliary loss on real images, `critic_readback`."""
        on_real = discriminator(batch.real_features, batch.condition)
        on_fake = discriminator([features.detach() for features in batch.fake_features], batch.condition)
        hinge_losses = []
        for real, fake in zip(on_real, on_fake, strict=True):
            hinge = F.relu(1 - real.logits) + F.relu(1 + fake.logits)
            hinge_losses.append(batch.weighted_mean(hinge))

        terms = {"critic": mean(hinge_losses)}
        if self._source:
            terms["critic_readback"] = _auxiliary_loss(on_real, batch.condition, self._source)
        return terms

    def generator_terms(self, discriminator: nn.Module, batch: SynthesisBatch) -> Terms:
        """Return the network's non-saturating GAN loss and, with pairs, its pixel, perceptual and auxiliary losses."""
        on_fake = discriminator(batch.fake_features, batch.condition)
        terms = {"adversarial": mean(batch.weighted_mean(F.softplus(-head.logits)) for head in on_fake)}
        if self._source:
            terms["pixel"] = _pixel_loss(batch)
            terms["perceptual"] = _perceptual_loss(batch)
            terms["readback"] = _auxiliary_loss(on_fake, batch.condition, self._source)
        return terms


def _pixel_loss(batch: SynthesisBatch) -> Tensor:
    """Return L1 in pixels, plus L1 in the differences between neighbouring pixels.

    The second term penalises pixel-scale artefacts such as checkerboards, which downsampled features hardly show.
    """
    error = batch.fake - batch.real
    l1 = batch.weighted_mean(error.abs())
    neighbour_l1 = error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()
    return l1 + neighbour_l1


def _perceptual_loss(batch: SynthesisBatch) -> Tensor:
    """Return L1 between the generated and the real images' features, averaged over the scales."""
    scales = zip(batch.fake_features, batch.real_features, strict=True)
    return mean(batch.weighted_mean((fake - real).abs()) for fake, real in scales)


def _auxiliary_loss(heads: Sequence[DiscriminatorOutput], condition: Tensor, modality: Modality) -> Tensor:
    """Return the supervised loss of the discriminator's prediction of the condition, averaged over its heads.

    For labels to photos, this is the class-weighted cross-entropy of segmenting the photo, whatever `balance` says.
    """
    losses = []
    for head in heads:
        prediction = modality.activate(head.condition_logits)  # For classes, a softmax.
        truth = F.interpolate(condition, prediction.shape[2:], mode="nearest-exact")
        losses.append(modality.distance(prediction, truth))
    return mean(losses)
