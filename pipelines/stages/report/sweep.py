"""The report's section on the sweep, which answers "how many pairs do I need?"."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from ....components.metrics.metric import Metric
from ....components.metrics.table import find_metric
from ....components.stored import read_json
from ..sweep_results import SUMMARY
from . import plots
from .finding import Point, Run, finding, halfway_share
from .summaries import Summary, headline, is_fair, last_step, trained_against
from .titles import route_title, title_with_direction

Trial = Mapping[str, Any]
"""A trial, as the sweep's summary has it."""
Winners = Sequence[Trial]
"""The repeats of the λs that did best on `val`, for one run at one number of pairs."""


def _point(winners: Winners, route: str, metric: Metric, summary: Summary) -> Point:
    """Sum up one group of winners on one route."""
    first = winners[0]
    curves = summary.get("curves", {})
    recorded = [curves[trial["fingerprint"]] for trial in winners if trial["fingerprint"] in curves]
    shares = [halfway_share(curve, route, metric.name) for curve in recorded]
    known_shares = [share for share in shares if share is not None]
    same_setting = [
        trial for trial in summary["trials"] if all(trial[key] == first[key] for key in ("run", "pairs", "lambda"))
    ]
    return Point(
        training_pairs=first["pairs"],
        val_pairs=max(trial["val_pairs"] for trial in winners),
        steps=max(trial["steps"] for trial in winners),
        scenes=first["test"][route]["pairs" if metric.needs_pairs else "scenes"],
        scores=[trial["test"][route][metric.name] for trial in winners],
        halfway=fmean(known_shares) if len(known_shares) == len(winners) else None,
        diverged=sum(trial["state"] == "failed" for trial in same_setting),
    )


def _other_runs(evaluated: Mapping[str, Summary], route: str, metric: Metric, model: str) -> list[Run]:
    """Return the runs outside the sweep that have a fair score on this route."""
    runs = []
    for name, summary in evaluated.items():
        record = summary["record"]
        scores = summary["metrics"].get(route, {})
        if is_fair(scores, metric):
            run = Run(
                name=name,
                same_model=record["settings"]["model"] == model,
                training_pairs=record["pairs"],
                val_pairs=record["val_pairs"],
                steps=last_step(summary),
                score=scores[metric.name],
            )
            runs.append(run)
    return runs


def _route_section(
    route: str,
    groups: Sequence[Winners],
    summary: Summary,
    evaluated: Mapping[str, Summary],
    modalities: Collection[str],
) -> dict[str, Any] | None:
    """Plot one route's headline metric against the pairs, and state the findings. None if no headline is fair."""
    groups = [winners for winners in groups if route in winners[0]["test"]]
    metric = headline([trial["test"][route] for winners in groups for trial in winners])
    if metric is None:
        return None
    lines: dict[str, list[Point]] = defaultdict(list)
    for winners in groups:
        lines[winners[0]["run"]].append(_point(winners, route, metric, summary))

    runs = summary["runs"]
    title = f"{route_title(route, modalities)}: {title_with_direction(metric)}"
    scenes = min(point.scenes for line in lines.values() for point in line)
    plot = plots.against_pairs(
        f"{title}, on {scenes} test scenes",
        {run: {point.pairs: point.scores for point in line} for run, line in lines.items()},
        unsupervised=[run for run in lines if not runs[run]["uses_pairs"]],
        order=list(runs),
    )
    models = {trial["run"]: trial["model"] for trial in summary["trials"]}
    findings = []
    for run, line in lines.items():
        if len(line) > 1:
            others = _other_runs(evaluated, route, metric, models[run])
            findings.append(f"{run}: {finding(line, metric.name, runs[run]['total_pairs'], others)}")
    points = {(run, point.training_pairs): point for run, line in lines.items() for point in line}
    return {"name": route, "title": title, "plot": plot, "findings": findings, "points": points}


def _lambda_plots(
    trials: Sequence[Trial], groups: Mapping[tuple[str, int], Winners], modalities: Collection[str]
) -> list[str]:
    """Plot the validation score against each λ that varies, with a line for each number of pairs."""
    lines_by_plot: dict[tuple[str, str, str], dict[str, list[plots.LambdaPoint]]] = defaultdict(dict)
    for trial in trials:
        winners = groups.get((trial["run"], trial["pairs"]))
        if not winners or trial["val_score"] is None or trial["state"] == "failed":
            continue
        label = f"{trial['pairs']} training + {winners[0]['val_pairs']} validation pairs"
        for term, weight in trial["lambda"].items():
            line = lines_by_plot[trial["run"], term, trial["val_metric"]].setdefault(label, [])
            line.append(plots.LambdaPoint(weight, trial["val_score"], finished=trial["state"] == "finished"))

    drawn = []
    for (run, term, val_metric), lines in lines_by_plot.items():
        weights = {point.weight for line in lines.values() for point in line}
        if len(weights) > 1:
            route, _, name = val_metric.rpartition("/")
            metric = find_metric(name)
            title = f"{run}, {route_title(route, modalities)}\n{metric.title} on val"
            if any(trained_against(trial["test"].get(route, {}), metric) for trial in trials if trial["run"] == run):
                title += " († trained against it)"
            drawn.append(plots.against_lambda(title, term, lines, metric.lower_is_better))
    return drawn


def sweep_section(
    folder: Path, data_hash: str, evaluated: Mapping[str, Summary], modalities: Collection[str] = ()
) -> dict[str, Any] | None:
    """Gather what the page shows of the sweep in `folder`. None if there is no sweep of this data.

    `evaluated` has the summaries of the page's runs, by name. `modalities` are the data's, for the routes' titles.
    """
    if not (folder / SUMMARY).is_file():
        return None
    summary = read_json(folder / SUMMARY)
    if summary["data_hash"] != data_hash:
        return None
    trials = summary["trials"]
    groups: dict[tuple[str, int], list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial["winner"]:
            groups[trial["run"], trial["pairs"]].append(trial)
    routes = dict.fromkeys(route for trial in trials for route in trial["test"])
    sections = [_route_section(route, list(groups.values()), summary, evaluated, modalities) for route in routes]
    return {
        "routes": [section for section in sections if section],
        "groups": list(groups.values()),
        "lambda_plots": _lambda_plots(trials, groups, modalities),
        "notes": summary.get("notes", []),
        "states": Counter(trial["state"] for trial in trials),
        "failed": [trial for trial in trials if trial["state"] == "failed"],
    }
