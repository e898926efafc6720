"""Pseudo-labels: a network's own translations of unpaired images, used in place of the missing modality."""

import torch
from torch import Tensor, nn

from ...backbones.frozen import SceneFeatures
from ...modalities import Modality
from ...networks.generators import Generator
from .pairs import Pairs

_RUNNING_MEAN_RATE = 0.01


class PseudoLabeller(nn.Module):
    """Makes pseudo-labels for one route. It has no weights: the teacher is the route's current network.

    For classes, a pseudo-label is the one-hot argmax at every pixel, with no confidence threshold. With `balance`, the
    probabilities are first multiplied by each class's real frequency over its predicted frequency, which is known as
    distribution alignment. For any other target, the pseudo-label is the prediction itself.
    """

    real_mean: Tensor
    """(C,): the running mean of each channel of real targets. For one-hot labels, the frequency of each class."""
    predicted_mean: Tensor
    """(C,): the same for the network's predictions."""

    def __init__(self, target: Modality, balance: bool) -> None:
        super().__init__()
        self._target = target
        # At a rate of 0 the two means stay equal, and so adjust nothing.
        self._rate = _RUNNING_MEAN_RATE if balance else 0.0
        self.register_buffer("real_mean", torch.zeros(target.encoded_channels))
        self.register_buffer("predicted_mean", torch.zeros(target.encoded_channels))

    @torch.no_grad()
    def forward(
        self, network: Generator, source: Tensor, features: SceneFeatures | None, real_targets: Tensor
    ) -> Pairs:
        """Pair the unpaired images `source` (N, C, H, W) with their pseudo-labels.

        `features` are the cached backbone features of `source`. `real_targets` is an unrelated batch of the target
        modality, which serves only to estimate the class frequencies.
        """
        prediction = network(source, features)
        self.real_mean.lerp_(real_targets.mean(dim=(0, 2, 3)), self._rate)
        self.predicted_mean.lerp_(prediction.mean(dim=(0, 2, 3)), self._rate)
        pseudo_labels = self._target.pseudo_labels(prediction, self.real_mean, self.predicted_mean)
        return Pairs(source, pseudo_labels, features)
