"""The table of metrics. Validation, `select`, `evaluate`, sweeps and the report all take their lists from it."""

import math
from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import Tensor

from ..backbones.weights import FID_BACKBONE, JUDGE_BACKBONE, LPIPS_BACKBONE
from ..errors import UserError, unknown
from ..modalities import Modality, Scores
from .distributions import agreement, frechet_distance, kernel_distance, sliced_wasserstein
from .metric import (
    ByJudge,
    Comparison,
    Method,
    Metric,
    OnFeatures,
    OnSamplePairs,
    OnSamples,
    PerClass,
    PerImage,
    Pooled,
)
from .segmentation import class_accuracy, class_iou, mean_iou, pixel_accuracy
from .similarity import load_lpips, load_ssim

LABELS = ("labels",)
DEPTH = ("depth",)
IMAGE = ("image",)
SPATIAL = (*LABELS, *DEPTH, *IMAGE)

# fmt: off
METRICS = [
    Metric("miou", "mIoU", "higher", LABELS, Pooled(mean_iou), headline=True, curve=True, printed=True),
    Metric("pixel_accuracy", "Pixel accuracy", "higher", LABELS, Pooled(pixel_accuracy), curve=True),
    Metric("class_accuracy", "Class accuracy", "higher", LABELS, Pooled(class_accuracy)),
    Metric("iou", "IoU by class", "higher", LABELS, PerClass(class_iou)),

    Metric("rel", "rel", "lower", DEPTH, Pooled(lambda errors: errors.relative),
           headline=True, curve=True, printed=True),
    Metric("log10", "log10", "lower", DEPTH, Pooled(lambda errors: errors.log10)),
    Metric("rms", "rms", "lower", DEPTH, Pooled(lambda errors: math.sqrt(errors.squared))),
    Metric("delta1", "δ < 1.25", "higher", DEPTH, Pooled(lambda errors: errors.delta1), curve=True),
    Metric("delta2", "δ < 1.25²", "higher", DEPTH, Pooled(lambda errors: errors.delta2)),
    Metric("delta3", "δ < 1.25³", "higher", DEPTH, Pooled(lambda errors: errors.delta3)),

    Metric("judge_miou", "Judge's mIoU", "higher", IMAGE, ByJudge("miou"),
           backbone=JUDGE_BACKBONE, headline=True, printed=True),
    Metric("judge_pixel_accuracy", "Judge's pixel accuracy", "higher", IMAGE, ByJudge("pixel_accuracy"),
           backbone=JUDGE_BACKBONE),
    Metric("judge_class_accuracy", "Judge's class accuracy", "higher", IMAGE, ByJudge("class_accuracy"),
           backbone=JUDGE_BACKBONE),
    Metric("lpips", "LPIPS", "lower", IMAGE, PerImage(load_lpips),
           backbone=LPIPS_BACKBONE, headline=True, curve=True, printed=True),
    Metric("fid", "FID", "lower", IMAGE, OnFeatures(frechet_distance, "fid"),
           backbone=FID_BACKBONE, headline=True, printed=True),
    Metric("kid", "KID", "lower", IMAGE, OnFeatures(kernel_distance, "kid"), backbone=JUDGE_BACKBONE, printed=True),
    Metric("l1", "L1", "lower", (*IMAGE, "vector"), Pooled(lambda errors: errors.l1), curve=True, printed=True),
    Metric("psnr", "PSNR", "higher", IMAGE, Pooled(lambda errors: errors.psnr)),
    Metric("ssim", "SSIM", "higher", IMAGE, PerImage(load_ssim)),

    Metric("swd", "SWD", "lower", SPATIAL, OnSamples(sliced_wasserstein), headline=True, curve=True, printed=True),
    Metric("agreement", "Agreement", "higher", SPATIAL, OnSamplePairs(agreement), printed=True),
]
"""In the order of the report's columns."""
# fmt: on

M = TypeVar("M", bound=Method)


def find_metric(metric: str) -> Metric:
    """Return the row of a metric, given as `<name>` or `<route>/<name>`. An unlisted name is an error."""
    name = metric.rpartition("/")[2]
    rows = {row.name: row for row in METRICS}
    if name not in rows:
        raise UserError(unknown("metric", name, rows))
    return rows[name]


def lower_is_better(metric: str) -> bool:
    """Return the direction of a metric, given as `<name>` or `<route>/<name>`.

    An unlisted name is an error. That includes "": a caller with no metric must not ask for a direction.
    """
    return find_metric(metric).lower_is_better


def metrics_of(target: Modality, *methods: type[Method]) -> list[Metric]:
    """Return the metrics of this target's kind that are computed in one of these ways."""
    return [row for row in METRICS if target.kind in row.kinds and isinstance(row.method, methods)]


def methods_of(target: Modality, method: type[M]) -> dict[str, M]:
    """Return the `method` of each of this target's metrics that is computed in that way, by the metric's name."""
    return {row.name: row.method for row in METRICS if target.kind in row.kinds and isinstance(row.method, method)}


def paired_metrics(target: Modality) -> list[Metric]:
    """Return the metrics that give one number from predictions and their truth. These can select a route's weights."""
    return metrics_of(target, Pooled, PerImage)


def headline_among(metrics: list[Metric]) -> Metric:
    """Return the first headline among these metrics, or else the first of them."""
    return next((row for row in metrics if row.headline), metrics[0])


def pooled_scores(target: Modality, totals: Tensor) -> Scores:
    """Compute the target's pooled and per-class metrics from summed tallies. Empty if no pixel was known."""
    statistics = target.statistics(totals)
    if statistics is None:
        return {}
    scores: Scores = {name: float(method.formula(statistics)) for name, method in methods_of(target, Pooled).items()}
    return scores | {name: method.formula(statistics) for name, method in methods_of(target, PerClass).items()}


def load_comparisons(names: Iterable[str], device: torch.device) -> dict[str, Comparison]:
    """Load the comparison of each per-image metric among these names."""
    methods = {name: find_metric(name).method for name in names}
    return {name: method.load(device) for name, method in methods.items() if isinstance(method, PerImage)}
