"""The `report` stage: one self-contained HTML page that compares the runs."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from ....components.data.shards import Manifest
from ....components.errors import UserError
from ....components.metrics.metric import ByJudge, Metric, PerClass
from ....components.metrics.table import METRICS, find_metric
from ....components.stored import read_json
from ...console import say
from ...files.folders import replace_file
from ...settings.workspace import TEMPLATES, Workspace
from ..evaluate import SUMMARY
from . import plots
from .routes import route_grid
from .summaries import Summary, is_fair, is_sampler, last_step, trained_against
from .sweep import sweep_section
from .titles import route_title, title_with_direction

ScoresByRun = Mapping[str, Mapping[str, Any]]


class Column(NamedTuple):
    """One metric in a route's table."""

    metric: Metric
    best: float | None
    """The best fair score. None unless at least two runs have one."""
    real: float | None
    """The real images' score, if the metric has one."""


def _series(summary: Summary, key: str) -> plots.Curve:
    """Return a logged value at each step that has it."""
    return [(step, logged[key]) for step, logged in summary["history"] if key in logged]


def _column(metric: Metric, scores: ScoresByRun) -> Column:
    fair = [run_scores[metric.name] for run_scores in scores.values() if is_fair(run_scores, metric)]
    best_of = min if metric.lower_is_better else max
    real_key = metric.real_key
    real = [run_scores[real_key] for run_scores in scores.values() if real_key and real_key in run_scores]
    return Column(metric, best=best_of(fair) if len(fair) > 1 else None, real=real[-1] if real else None)


def _class_names(metric: Metric, scores: ScoresByRun) -> list[str]:
    """Return the classes that any run has this per-class metric for."""
    return list(dict.fromkeys(name for run_scores in scores.values() for name in run_scores.get(metric.name, {})))


def _backbone_notes(metrics: list[Metric], scores: ScoresByRun) -> list[str]:
    """Return a sentence for each backbone that these metrics were computed with."""
    notes = {}
    for metric in metrics:
        opening = "The judge is a linear head on" if isinstance(metric.method, ByJudge) else f"{metric.title} uses"
        for run_scores in scores.values():
            if metric.backbone_key in run_scores:
                notes[metric.backbone_key] = f"{opening} {run_scores[metric.backbone_key]}."
    return list(notes.values())


def _validation_curves(route: str, scores: ScoresByRun, summaries: Mapping[str, Summary]) -> list[str]:
    """Plot each of the route's curve metrics that any run logged."""
    drawn = []
    for metric in METRICS:
        series = {run: _series(summaries[run], f"val/{route}/{metric.name}") for run in scores}
        lines = {run: points for run, points in series.items() if points}
        if metric.curve and lines:
            marked = [run for run in lines if trained_against(scores[run], metric)]
            drawn.append(plots.curves(f"{metric.title} on val", lines, list(summaries), marked=marked))
    return drawn


def _embedded_sheets(sheets: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Add each grid's image to its entry, as a data URI."""
    return {
        name: sheet | {"uri": plots.data_uri((folder / sheet["file"]).read_bytes(), "image/png")}
        for name, sheet in sheets.items()
    }


def _route_section(workspace: Workspace, route: str, summaries: Mapping[str, Summary]) -> dict[str, Any]:
    """Gather what the page shows of one route, from all the runs that have it."""
    scores = {run: summary["metrics"][route] for run, summary in summaries.items() if route in summary["metrics"]}
    present = [metric for metric in METRICS if any(metric.name in run_scores for run_scores in scores.values())]
    per_class = [metric for metric in present if isinstance(metric.method, PerClass)]
    columns = [_column(metric, scores) for metric in present if metric not in per_class]
    return {
        "scores": scores,
        "columns": columns,
        "has_real_scores": any(column.real is not None for column in columns),
        "marked": any(trained_against(run_scores, metric) for run_scores in scores.values() for metric in present),
        "backbone_notes": _backbone_notes(present, scores),
        "per_class": [(metric, _class_names(metric, scores)) for metric in per_class],
        "curves": _validation_curves(route, scores, summaries),
        "sheets": {
            run: _embedded_sheets(summaries[run]["sheets"][route], workspace.evaluations / run) for run in scores
        },
    }


def _loss_curves(run: str, summary: Summary) -> str:
    keys = sorted({key for _, logged in summary["history"] for key in logged if key.startswith("loss/")})
    lines = {key.removeprefix("loss/"): _series(summary, key) for key in keys}
    return plots.curves(f"{run}: loss terms, before their λs", lines, list(lines), logarithmic=True)


def _read_summaries(workspace: Workspace, data_hash: str) -> dict[str, Summary]:
    """Read the summary of each run that has been evaluated on this data."""
    summaries = {}
    for run in workspace.params.runs:
        path = workspace.evaluations / run / SUMMARY
        if path.is_file():
            summary = read_json(path)
            if summary["record"]["data_hash"] == data_hash:
                summaries[run] = summary
    return summaries


def run_report(workspace: Workspace) -> None:
    """Write the page from the runs that have been evaluated, and from the sweep if there is one."""
    manifest = Manifest.load(workspace.shards)
    summaries = _read_summaries(workspace, manifest.data_hash)
    sweep = sweep_section(workspace.sweep, manifest.data_hash, summaries, manifest.modalities)
    if not summaries and not sweep:
        raise UserError("no run has been evaluated on this data; run `fewpair evaluate RUN` first")
    routes = dict.fromkeys(route for summary in summaries.values() for route in summary["metrics"])
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        manifest=manifest,
        runs={run: summary["record"] | {"last_step": last_step(summary)} for run, summary in summaries.items()},
        missing=[run for run in workspace.params.runs if run not in summaries],
        routes={route: _route_section(workspace, route, summaries) for route in routes},
        grids={run: route_grid(summary, workspace.evaluations / run) for run, summary in summaries.items()},
        losses={run: _loss_curves(run, summary) for run, summary in summaries.items()},
        sweep=sweep,
        find_metric=find_metric,
        is_sampler=is_sampler,
        route_title=partial(route_title, modalities=manifest.modalities),
        title_with_direction=title_with_direction,
        trained_against=trained_against,
    )
    replace_file(workspace.report, page.encode())
    say(f"Wrote {workspace.report}")
