"""The report's plots, as data URIs."""

import base64
import io
from collections.abc import Mapping, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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


def finish(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_uri(buffer.getvalue(), "image/svg+xml")


def curves(title: str, lines: Mapping[str, Curve], order: Sequence[str], logarithmic: bool = False) -> str:
    """Values against steps. A line's place in `order` fixes its colour."""
    axes = new_axes(title, "step")
    drawn = [
        axes.plot(
            *zip(*points, strict=True), color=f"C{order.index(name) % 10}", marker="" if len(points) > 20 else "."
        )[0]
        for name, points in lines.items()
    ]
    axes.legend(drawn, list(lines), fontsize=8, ncols=1 + len(lines) // 6)
    axes.set_yscale("log" if logarithmic else "linear")
    return finish(axes)
