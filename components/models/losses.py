"""Loss terms that models share."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backbones.pretrained import Vgg
from ..modalities import Modality
from .base import Terms


def mean(terms: Iterable[Tensor]) -> Tensor:
    return torch.stack(list(terms)).mean()


def sum_terms(parts: Iterable[Terms]) -> Terms:
    """Terms of the same name, summed."""
    total: Terms = {}
    for terms in parts:
        total |= {name: term + total[name] if name in total else term for name, term in terms.items()}
    return total


def lsgan_g_loss(scores: Tensor) -> Tensor:
    """A generator's least-squares loss."""
    return (scores - 1).square().mean()


def lsgan_d_loss(real_scores: Tensor, fake_scores: Tensor) -> Tensor:
    """A critic's least-squares loss."""
    return (lsgan_g_loss(real_scores) + fake_scores.square().mean()) / 2


def nonsaturating_g_loss(logits: Tensor) -> Tensor:
    """A generator's non-saturating loss, -log D(fake)."""
    return F.softplus(-logits).mean()


def logistic_d_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    """A critic's cross-entropy."""
    return (nonsaturating_g_loss(real_logits) + F.softplus(fake_logits).mean()) / 2


def summed_bce(ones: Sequence[Tensor], zeros: Sequence[Tensor]) -> Tensor:
    """Cross-entropies, summed over batches of logits that should be class 1 and batches that should be class 0."""
    return torch.stack([*map(nonsaturating_g_loss, ones), *(nonsaturating_g_loss(-logits) for logits in zeros)]).sum()


def squared_error(kind: Modality, prediction: Tensor, target: Tensor) -> Tensor:
    """Summed over each scene's known pixels, and averaged over the scenes."""
    return (kind.with_holes(prediction, target) - target).square().sum() / len(target)


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """From diagonal Gaussians to the standard one, summed over the dimensions and averaged over the scenes."""
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2


def perceptual(vgg: Vgg, prediction: Tensor, target: Tensor) -> Tensor:
    """L1 between five layers of features, where deeper layers weigh more. The images go in as they are, in [-1, 1]."""
    layers = zip((1 / 32, 1 / 16, 1 / 8, 1 / 4, 1), vgg(prediction), vgg(target.detach()), strict=True)
    first, *rest = (weight * F.l1_loss(ours, theirs) for weight, ours, theirs in layers)
    return sum(rest, first)
