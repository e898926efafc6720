"""The table of metrics."""

_LOWER_IS_BETTER = frozenset({"l1", "lpips", "fid", "kid", "swd", "rel", "log10", "rms"})


def lower_is_better(metric: str) -> bool:
    """Return the direction of a metric, given as `<name>` or `<route>/<name>`."""
    return metric.rpartition("/")[2] in _LOWER_IS_BETTER
