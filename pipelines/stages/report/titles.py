"""What the report calls each metric, in the order of its columns."""

from collections.abc import Mapping, Sequence
from typing import Any

_HEADLINES = ("miou", "rel", "judge_miou", "lpips", "fid", "swd")
TITLES = {
    "miou": "mIoU",
    "pixel_accuracy": "Pixel accuracy",
    "class_accuracy": "Class accuracy",
    "judge_miou": "Judge's mIoU",
    "judge_pixel_accuracy": "Judge's pixel accuracy",
    "lpips": "LPIPS",
    "fid": "FID",
    "kid": "KID",
    "swd": "SWD",
    "agreement": "Agreement",
    "l1": "L1",
    "psnr": "PSNR",
    "ssim": "SSIM",
    "rel": "rel",
    "log10": "log10",
    "rms": "rms",
    "delta1": "δ < 1.25",
    "delta2": "δ < 1.25²",
    "delta3": "δ < 1.25³",
}


def route_title(route: str) -> str:
    return route.replace("_to_", " → ")


def last_step(summary: Mapping[str, Any]) -> int:
    """How many steps an evaluated run took. With `patience`, that can be fewer than its settings say."""
    return int(summary["history"][-1][0])


def trained_against(scores: Mapping[str, Any], metric: str) -> bool:
    """Whether the model trained against the network behind this metric, which flatters its score."""
    return bool(scores.get(f"{'judge' if metric.startswith('judge_') else metric}_trained_against"))


def headline(scores: Sequence[Mapping[str, Any]]) -> str | None:
    """The metric that best sums up a route, among those that all of these have and none trained against."""
    fair = (key for key in _HEADLINES if all(key in own and not trained_against(own, key) for own in scores))
    return next(fair, None)
