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


def headline(scores: Sequence[Mapping[str, Any]]) -> str | None:
    """The metric that best sums up a route, among those that all of these have."""
    return next((key for key in _HEADLINES if all(key in own for own in scores)), None)
