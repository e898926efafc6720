"""The two ways to encode class indices for a network, and the losses that go with one-hot labels.

- One-hot: a pixel is a probability for each class, and all zero if it is unlabelled.
- Palette: a pixel is its class's colour in [-1, 1], and black if it is unlabelled. Networks treat it as an image.
"""

import torch
from torch import Tensor

from ..base import full_precision, weighted_mean
from ..constants import constant

_BLACK = 0x000000
_SHARE_SMOOTHING = 1e-3
"""Is added to a class's share of the pixels, which bounds the weight of a very rare class."""


def encode_onehot(indices: Tensor, class_count: int) -> Tensor:
    """Convert class indices (N, 1, H, W) to one-hot labels (N, K, H, W)."""
    classes = torch.arange(class_count, device=indices.device)
    onehot = indices[:, 0].long()[..., None] == classes
    return onehot.float().permute(0, 3, 1, 2)


def softmax(logits: Tensor) -> Tensor:
    """Convert logits (N, K, H, W) to class probabilities, in full precision and with channels last in memory."""
    probabilities = full_precision(logits).contiguous().softmax(1)
    return probabilities.contiguous(memory_format=torch.channels_last)


def cross_entropy(probabilities: Tensor, target: Tensor, balanced: bool) -> Tensor:
    """Return the cross-entropy over the labelled pixels. Both are (N, K, H, W), and `target` is one-hot."""
    labelled, indices = target.max(1, keepdim=True)
    weights = _rarity(target, indices) * labelled if balanced else labelled
    log_likelihood = (probabilities.gather(1, indices) + 1e-12).log()
    return weighted_mean(-log_likelihood, weights)


def balancing_weights(onehot: Tensor) -> Tensor:
    """Return weights (N, 1, H, W), with a mean of 1 in each scene, that favour its rare classes."""
    labelled, indices = onehot.max(1, keepdim=True)
    weights = _rarity(onehot, indices) * labelled + (1 - labelled)
    return weights / weights.mean((2, 3), keepdim=True)


def _rarity(onehot: Tensor, indices: Tensor) -> Tensor:
    """Give each pixel (N, 1, H, W) the inverse square root of its class's share of its scene."""
    shares = onehot.mean((2, 3)) + _SHARE_SMOOTHING
    return shares.rsqrt().gather(1, indices.flatten(1)).view_as(indices)


def align_distribution(probabilities: Tensor, real_shares: Tensor, predicted_shares: Tensor) -> Tensor:
    """Scale up the probabilities (N, K, H, W) of classes that are predicted too seldom. The shares are (K,)."""
    ratio = (real_shares + _SHARE_SMOOTHING) / (predicted_shares + _SHARE_SMOOTHING)
    return probabilities * ratio.view(-1, 1, 1)


def _palette_with_black(colours: tuple[int, ...], device: torch.device) -> Tensor:
    """Convert 0xRRGGBB colours to a table (K + 1, 3) in [-1, 1]. Its last row, which `IGNORED` selects, is black."""
    rgb = tuple((colour >> 16, (colour >> 8) & 255, colour & 255) for colour in (*colours, _BLACK))
    return constant(rgb, device) / 127.5 - 1


def _class_colours(colours: tuple[int, ...], like: Tensor) -> Tensor:
    """Return the classes' rows (K, 3) of that table, with the device and type of `like`."""
    return _palette_with_black(colours, like.device)[:-1].to(like.dtype)


def encode_palette(indices: Tensor, colours: tuple[int, ...]) -> Tensor:
    """Convert class indices (N, 1, H, W) to their colours (N, 3, H, W)."""
    return _palette_with_black(colours, indices.device)[indices[:, 0].long()].permute(0, 3, 1, 2)


def decode_palette(rgb: Tensor, colours: tuple[int, ...]) -> Tensor:
    """Give each pixel of `rgb` (N, 3, H, W) the index (N, 1, H, W) of the class whose colour is nearest."""
    palette = _class_colours(colours, rgb)
    # The nearest colour c to a pixel p has the largest p·c − |c|²/2.
    closeness = torch.einsum("nchw,kc->nkhw", rgb, palette) - palette.square().sum(1).view(-1, 1, 1) / 2
    return closeness.argmax(1, keepdim=True)


def blend_colours(probabilities: Tensor, colours: tuple[int, ...]) -> Tensor:
    """Mix the classes' colours by probabilities (N, K, H, W), into RGB (N, 3, H, W). Unlabelled pixels are black."""
    above_black = _class_colours(colours, probabilities) + 1
    return torch.einsum("nkhw,kc->nchw", probabilities, above_black) - 1
