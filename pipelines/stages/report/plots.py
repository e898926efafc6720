"""The report's plots, as data URIs."""

import base64
import io
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

Curve = Sequence[tuple[float, float]]

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # Users' names stay text.
        "svg.hashsalt": "fewpair",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
        "legend.frameon": False,
    }
)


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def new_axes(title: str, x_label: str, size: tuple[float, float] = (4.2, 2.9)) -> Axes:
    axes = Figure(size, layout="constrained").add_subplot()
    axes.set_title(title, loc="left")
    axes.set_xlabel(x_label)
    return axes


def _plain_numbers(axis: Axis) -> None:
    """A logarithmic axis would write its ticks as formulas, which are turned off."""
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def finish(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_uri(buffer.getvalue(), "image/svg+xml")


def against_pairs(
    title: str, lines: Mapping[str, Mapping[int, Sequence[float]]], flat: Collection[str], order: Sequence[str]
) -> str:
    """Each line has the scores of its repeats at each number of pairs. Lines in `flat` train on no pairs."""
    axes = new_axes(title, "pairs used (training + validation)", (5.6, 3.7))
    counts = sorted({count for name, line in lines.items() if name not in flat for count in line}) or [0]
    drawn = []
    for name, line in lines.items():
        colour = f"C{order.index(name) % 10}"
        xs = [counts[0], counts[-1]] if name in flat else sorted(line)
        repeats = [line[min(line) if name in flat else x] for x in xs]
        axes.fill_between(xs, list(map(min, repeats)), list(map(max, repeats)), color=colour, alpha=0.15, linewidth=0)
        drawn += axes.plot(xs, list(map(fmean, repeats)), "--" if name in flat else "o-", color=colour, markersize=4)
        for x, scores in zip(xs, repeats, strict=True):
            axes.scatter([x] * len(scores), scores, s=6, color=colour, alpha=0.6)
    axes.set_xscale("symlog", linthresh=min((count for count in counts if count), default=1), linscale=0.4)
    axes.set_xticks(counts, [str(count) for count in counts])
    axes.set_xticks([], minor=True)
    labels = [
        f"{name} (0 training + {min(line)} validation pairs)" if name in flat else name for name, line in lines.items()
    ]
    axes.legend(drawn, labels, fontsize=8)
    return finish(axes)


def response(
    title: str, name: str, lines: Mapping[str, Sequence[tuple[float, float, bool]]], lower_is_better: bool
) -> str:
    """Points are a λ, a score, and whether the trial ran to its end. A line joins each λ's best finished score."""
    axes = new_axes(title, f"λ {name}")
    drawn = []
    for number, points in enumerate(lines.values()):
        colour = f"C{number % 10}"
        weights, scores, whole = zip(*points, strict=True)
        axes.scatter(weights, scores, s=22, edgecolors=colour, facecolors=[colour if w else "none" for w in whole])
        xs = sorted({weight for weight, _, finished in points if finished})
        best = min if lower_is_better else max
        tops = [best(score for weight, score, finished in points if finished and weight == x) for x in xs]
        drawn += axes.plot(xs, tops, color=colour, linewidth=1)
    weights = tuple(weight for points in lines.values() for weight, _, _ in points)
    if min(weights) > 0 and max(weights) > 20 * min(weights):
        axes.set_xscale("log")
        _plain_numbers(axes.xaxis)
    axes.legend(drawn, list(lines), fontsize=8)
    return finish(axes)


def curves(
    title: str,
    lines: Mapping[str, Curve],
    order: Sequence[str],
    logarithmic: bool = False,
    marked: Collection[str] = (),
) -> str:
    """Values against steps. A line's place in `order` fixes its colour, and those in `marked` get a †."""
    axes = new_axes(title, "step", (5.6, 2.9))
    drawn = [
        axes.plot(
            *zip(*points, strict=True), color=f"C{order.index(name) % 10}", marker="" if len(points) > 20 else "."
        )[0]
        for name, points in lines.items()
    ]
    labels = [f"{name} †" if name in marked else name for name in lines]
    axes.legend(drawn, labels, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    if logarithmic:
        axes.set_yscale("log")
        _plain_numbers(axes.yaxis)
    return finish(axes)
