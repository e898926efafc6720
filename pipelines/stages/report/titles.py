"""What the report calls routes and metrics."""

from collections.abc import Collection

from ....components.metrics.metric import Metric


def route_title(route: str, modalities: Collection[str] = ()) -> str:
    """Write `<source>_to_<target>` with an arrow. `modalities` tells where to split if a name holds `_to_` itself."""
    sources = {*modalities, "noise"}
    for target in modalities:
        source = route.removesuffix(f"_to_{target}")
        if source != route and source in sources:
            return f"{source} → {target}"
    return route.replace("_to_", " → ")


def title_with_direction(metric: Metric) -> str:
    """Return a metric's title, with an arrow that points to the better scores."""
    return f"{metric.title} {'↓' if metric.lower_is_better else '↑'}"
