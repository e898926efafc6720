"""Metrics of label maps, from pixel counts that are pooled over a split."""

from torch import Tensor

from ..modalities.labels.counts import ClassCounts


def _iou(counts: ClassCounts) -> Tensor:
    """Return each class's intersection over union (K,). It is NaN for a class in neither truth nor prediction."""
    return counts.correct / (counts.true + counts.predicted - counts.correct)


def mean_iou(counts: ClassCounts) -> float:
    """Average the IoU over the classes that occur in the truth or the prediction."""
    return _iou(counts).nanmean().item()


def class_iou(counts: ClassCounts) -> dict[str, float]:
    """Return the IoU of each of those classes, by name."""
    return {name: iou.item() for name, iou in zip(counts.names, _iou(counts), strict=True) if not iou.isnan()}


def pixel_accuracy(counts: ClassCounts) -> float:
    """Return the share of labelled pixels that are predicted correctly."""
    return (counts.correct.sum() / counts.true.sum()).item()


def class_accuracy(counts: ClassCounts) -> float:
    """Average the recall over the classes that occur in the truth."""
    return (counts.correct / counts.true).nanmean().item()
