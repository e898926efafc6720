"""The `report` stage: one HTML page that compares the runs, and needs nothing but itself."""

from collections.abc import Mapping
from typing import Any

import jinja2

from ....components.data.shards import Manifest
from ....components.errors import UserError
from ....components.evaluation.scoring import lower_is_better
from ....components.stored import read_json
from ...console import say
from ...files.folders import replace_file
from ...settings.workspace import TEMPLATES, Workspace
from ..evaluate import SUMMARY
from . import plots
from .routes import route_grid
from .sweep import sweep_section
from .titles import TITLES, last_step, route_title, trained_against

_CURVES = ("miou", "pixel_accuracy", "rel", "delta1", "lpips", "l1", "swd")


def _series(summary: Mapping[str, Any], key: str) -> plots.Curve:
    return [(step, metrics[key]) for step, metrics in summary["history"] if key in metrics]


def _route(workspace: Workspace, route: str, summaries: Mapping[str, Any]) -> dict[str, Any]:
    scores = {name: summary["metrics"][route] for name, summary in summaries.items() if route in summary["metrics"]}
    columns, curves = {}, []
    for key in (key for key in TITLES if any(key in own for own in scores.values())):
        fair = [own[key] for own in scores.values() if key in own and not trained_against(own, key)]
        columns[key] = (min if lower_is_better(key) else max)(fair) if len(fair) > 1 else None
    for key in _CURVES:
        if lines := {name: line for name in scores if (line := _series(summaries[name], f"val/{route}/{key}"))}:
            marked = [name for name in lines if trained_against(scores[name], key)]
            curves.append(plots.curves(f"{TITLES[key]} on val", lines, list(summaries), marked=marked))
    sheets = {
        name: {
            kind: sheet
            | {"uri": plots.data_uri((workspace.evaluations / name / sheet["file"]).read_bytes(), "image/png")}
            for kind, sheet in summaries[name]["sheets"][route].items()
        }
        for name in scores
    }
    classes = list(dict.fromkeys(name for own in scores.values() for name in own.get("iou", {})))
    shared = {key: value for own in scores.values() for key, value in own.items()}
    return {
        "scores": scores,
        "best": columns,
        "marked": any(trained_against(own, key) for own in scores.values() for key in columns),
        "curves": curves,
        "sheets": sheets,
        "classes": classes,
        "shared": shared,
    }


def _losses(name: str, summary: Mapping[str, Any]) -> str:
    keys = sorted({key for _, metrics in summary["history"] for key in metrics if key.startswith("loss/")})
    lines = {key.removeprefix("loss/"): _series(summary, key) for key in keys}
    return plots.curves(f"{name}: loss terms, before their λs", lines, list(lines), logarithmic=True)


def run_report(workspace: Workspace) -> None:
    manifest, summaries = Manifest.load(workspace.shards), {}
    for name in workspace.params.runs:
        path = workspace.evaluations / name / SUMMARY
        if path.is_file() and (summary := read_json(path))["record"]["data_hash"] == manifest.data_hash:
            summaries[name] = summary
    sweep = sweep_section(workspace.sweep, manifest.data_hash, summaries)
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
        runs={name: summary["record"] | {"last_step": last_step(summary)} for name, summary in summaries.items()},
        missing=[name for name in workspace.params.runs if name not in summaries],
        routes={route: _route(workspace, route, summaries) for route in routes},
        grids={name: route_grid(summary, workspace.evaluations / name) for name, summary in summaries.items()},
        losses={name: _losses(name, summary) for name, summary in summaries.items()},
        sweep=sweep,
        titles=TITLES,
        route_title=route_title,
        trained_against=trained_against,
        lower_is_better=lower_is_better,
    )
    replace_file(workspace.report, page.encode())
    say(f"Wrote {workspace.report}")
