"""The report's plots, as data URIs."""

import base64
import io
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

Curve = Sequence[tuple[float, float]]
"""Steps and their values."""
_LOG_AXIS_RATIO = 20
"""A λ that varies by more than this factor gets a logarithmic axis."""
_MAX_POINTS_WITH_MARKERS = 20

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # A $ in a user's name must not start a formula.
        "svg.hashsalt": "fewpair",  # The same plot gives the same bytes.
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
        "legend.frameon": False,
    }
)


class LambdaPoint(NamedTuple):
    """One trial's validation score at one value of a λ."""

    weight: float
    score: float
    finished: bool
    """False if the trial was stopped early."""


def data_uri(content: bytes, media_type: str) -> str:
    """Encode a file so that the page can hold it."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _new_axes(title: str, x_label: str, inches: tuple[float, float]) -> Axes:
    axes = Figure(inches, layout="constrained").add_subplot()
    axes.set_title(title, loc="left")
    axes.set_xlabel(x_label)
    return axes


def _colour(index: int) -> str:
    """Name one of Matplotlib's ten default colours."""
    return f"C{index % 10}"


def _use_plain_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers. Its default labels are formulas, which are turned off."""
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def _svg_uri(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return data_uri(buffer.getvalue(), "image/svg+xml")


def against_pairs(
    title: str, lines: Mapping[str, Mapping[int, Sequence[float]]], unsupervised: Collection[str], order: Sequence[str]
) -> str:
    """Plot test scores against the number of pairs. Each line has its repeats' scores at each number.

    Lines in `unsupervised` train on no pairs, and are drawn level. A line's place in `order` fixes its colour.
    """
    axes = _new_axes(title, "pairs used (training + validation)", (5.6, 3.7))
    counts = sorted({count for name, line in lines.items() if name not in unsupervised for count in line}) or [0]
    handles, labels = [], []
    for name, line in lines.items():
        if name in unsupervised:
            val_pairs = min(line)
            xs = [counts[0], counts[-1]]
            repeats = [line[val_pairs], line[val_pairs]]
            style, label = "--", f"{name} (0 training + {val_pairs} validation pairs)"
        else:
            xs = sorted(line)
            repeats = [line[x] for x in xs]
            style, label = "o-", name
        colour = _colour(order.index(name))
        axes.fill_between(xs, list(map(min, repeats)), list(map(max, repeats)), color=colour, alpha=0.15, linewidth=0)
        handles += axes.plot(xs, list(map(fmean, repeats)), style, color=colour, markersize=4)
        labels.append(label)
        for x, scores in zip(xs, repeats, strict=True):
            axes.scatter([x] * len(scores), scores, s=6, color=colour, alpha=0.6)
    smallest_positive = min((count for count in counts if count), default=1)
    axes.set_xscale("symlog", linthresh=smallest_positive, linscale=0.4)  # Logarithmic, but with room for 0.
    axes.set_xticks(counts, [str(count) for count in counts])
    axes.set_xticks([], minor=True)
    axes.legend(handles, labels, fontsize=8)
    return _svg_uri(axes)


def against_lambda(title: str, term: str, lines: Mapping[str, Sequence[LambdaPoint]], lower_is_better: bool) -> str:
    """Plot validation scores against one λ. Stopped trials are hollow, and a line joins the best finished ones."""
    axes = _new_axes(title, f"λ {term}", (4.2, 2.9))
    best_of = min if lower_is_better else max
    handles = []
    for index, points in enumerate(lines.values()):
        colour = _colour(index)
        axes.scatter(
            [point.weight for point in points],
            [point.score for point in points],
            s=22,
            edgecolors=colour,
            facecolors=[colour if point.finished else "none" for point in points],
        )
        finished = [point for point in points if point.finished]
        xs = sorted({point.weight for point in finished})
        best_scores = [best_of(point.score for point in finished if point.weight == x) for x in xs]
        handles += axes.plot(xs, best_scores, color=colour, linewidth=1)
    weights = [point.weight for points in lines.values() for point in points]
    if min(weights) > 0 and max(weights) > _LOG_AXIS_RATIO * min(weights):
        axes.set_xscale("log")
        _use_plain_ticks(axes.xaxis)
    axes.legend(handles, list(lines), fontsize=8)
    return _svg_uri(axes)


def curves(
    title: str,
    lines: Mapping[str, Curve],
    order: Sequence[str],
    logarithmic: bool = False,
    marked: Collection[str] = (),
) -> str:
    """Plot values against steps. A line's place in `order` fixes its colour, and those in `marked` get a †."""
    axes = _new_axes(title, "step", (5.6, 2.9))
    handles = []
    for name, points in lines.items():
        steps, values = zip(*points, strict=True)
        marker = "." if len(points) <= _MAX_POINTS_WITH_MARKERS else ""
        handles += axes.plot(steps, values, color=_colour(order.index(name)), marker=marker)
    labels = [f"{name} †" if name in marked else name for name in lines]
    axes.legend(handles, labels, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    if logarithmic:
        axes.set_yscale("log")
        _use_plain_ticks(axes.yaxis)
    return _svg_uri(axes)
