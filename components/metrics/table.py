"""The table of metrics."""

from ..errors import UserError, unknown

_LOWER = ("l1", "lpips", "fid", "kid", "swd", "rel", "log10", "rms")
_HIGHER = ("miou", "pixel_accuracy", "class_accuracy", "agreement", "psnr", "ssim", "delta1", "delta2", "delta3")
_HIGHER_BY_JUDGE = ("judge_miou", "judge_pixel_accuracy", "judge_class_accuracy")


def lower_is_better(metric: str) -> bool:
    """Return the direction of a metric, given as `<name>` or `<route>/<name>`.

    An unlisted name is an error. That includes "": a caller with no metric must not ask for a direction.
    """
    name, known = metric.rpartition("/")[2], (*_LOWER, *_HIGHER, *_HIGHER_BY_JUDGE)
    if name not in known:
        raise UserError(unknown("metric", name, known))
    return name in _LOWER
