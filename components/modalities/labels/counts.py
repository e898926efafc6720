"""The pixel counts that segmentation metrics are computed from."""

from typing import NamedTuple

import torch
from torch import Tensor

from .classes import IGNORED


class ClassCounts(NamedTuple):
    """For each class (K,), counts of labelled pixels: the confusion matrix's diagonal, row sums and column sums."""

    correct: Tensor
    true: Tensor
    predicted: Tensor
    names: list[str]


def count_pixels(prediction: Tensor, truth: Tensor, class_count: int) -> Tensor:
    """Count the correct, true and predicted pixels (N, 3, K) of each image, from class indices (N, 1, H, W)."""
    prediction = prediction.flatten(1).long()
    truth = truth.flatten(1).long()
    labelled = truth != IGNORED
    zeros = torch.zeros(len(truth), class_count, dtype=torch.float64, device=truth.device)

    def histogram(indices: Tensor, mask: Tensor) -> Tensor:
        return zeros.scatter_add(1, indices.clamp_min(0), mask.double())

    correct = histogram(truth, labelled & (prediction == truth))
    return torch.stack([correct, histogram(truth, labelled), histogram(prediction, labelled)], 1)
