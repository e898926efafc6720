"""Loss functions that several models share. Each returns a scalar.

In the equations, D is a discriminator's probability that its input is real: the sigmoid of its logit. So −log D is
softplus(−logit), and −log(1 − D) is softplus(logit). Least-squares losses use the raw scores instead.
"""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backbones.pretrained import Vgg
from ..modalities import Modality
from .base import Terms

_VGG_LAYER_WEIGHTS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1)
"""pix2pixHD's weights, from the shallowest layer to the deepest."""


def mean(terms: Iterable[Tensor]) -> Tensor:
    """Average scalar losses."""
    return torch.stack(list(terms)).mean()


def sum_terms(parts: Iterable[Terms]) -> Terms:
    """Merge several sets of named losses, adding those that have the same name."""
    total: Terms = {}
    for terms in parts:
        for name, term in terms.items():
            total[name] = term + total[name] if name in total else term
    return total


def lsgan_g_loss(scores: Tensor) -> Tensor:
    """Return the generator's least-squares loss, E[(score(fake) − 1)²]."""
    return (scores - 1).square().mean()


def lsgan_d_loss(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
    """Return the discriminator's least-squares loss, ½ (E[(score(real) − 1)²] + E[score(fake)²])."""
    return ((real_scores - 1).square().mean() + fake_scores.square().mean()) / 2


def bce_as_one(logits: Tensor) -> Tensor:
    """Return the binary cross-entropy against the label 1, E[−log D]."""
    return F.softplus(-logits).mean()


def bce_as_zero(logits: Tensor) -> Tensor:
    """Return the binary cross-entropy against the label 0, E[−log(1 − D)]."""
    return F.softplus(logits).mean()


def nonsaturating_g_loss(logits: Tensor) -> Tensor:
    """Return the generator's non-saturating loss, E[−log D(fake)]."""
    return bce_as_one(logits)


def logistic_d_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """Return the discriminator's cross-entropy, ½ (E[−log D(real)] + E[−log(1 − D(fake))])."""
    return (bce_as_one(real_logits) + bce_as_zero(fake_logits)) / 2


def summed_bce(ones: Sequence[Tensor] = (), zeros: Sequence[Tensor] = ()) -> Tensor:
    """Sum the mean cross-entropies of batches of logits: those in `ones` against 1, and those in `zeros` against 0."""
    losses = [bce_as_one(logits) for logits in ones] + [bce_as_zero(logits) for logits in zeros]
    return torch.stack(losses).sum()


def squared_error(modality: Modality, prediction: Tensor, target: Tensor) -> Tensor:
    """Return the squared error of (N, C, H, W) tensors, summed over known pixels and averaged over the batch."""
    error = modality.with_holes(prediction, target) - target
    return error.square().sum() / len(target)


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Return KL(N(mean, variance) ‖ N(0, I)) for (N, latent) inputs, summed over `latent` and averaged over N."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2


def perceptual(vgg: Vgg, prediction: Tensor, target: Tensor) -> Tensor:
    """Return the weighted L1 distance between five layers of VGG features of RGB images (N, 3, H, W).

    The images go in as they are, in [-1, 1], with no ImageNet normalisation.
    """
    layers = zip(_VGG_LAYER_WEIGHTS, vgg(prediction), vgg(target.detach()), strict=True)
    losses = [weight * F.l1_loss(of_prediction, of_target) for weight, of_prediction, of_target in layers]
    return sum(losses[1:], start=losses[0])
