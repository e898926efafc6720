"""The report's answer to "how many pairs do I need?"."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from ....components.evaluation.scoring import lower_is_better
from ....components.stored import read_json
from ..sweep_results import SUMMARY
from . import plots
from .finding import Point, Run, finding, halfway_share
from .titles import TITLES, headline, last_step, route_title, trained_against

Row = Mapping[str, Any]
"""A trial, as the sweep's summary has it."""
_UNPAIRED_METRICS = ("judge_miou", "fid", "swd")


def _point(winners: Sequence[Row], route: str, metric: str, summary: Mapping[str, Any]) -> Point:
    first, curves = winners[0], summary.get("curves", {})
    halfway = [
        halfway_share(curves[key], route, metric) for trial in winners if (key := trial["fingerprint"]) in curves
    ]
    known = [share for share in halfway if share is not None]
    same_setting = [
        trial for trial in summary["trials"] if all(trial[key] == first[key] for key in ("run", "pairs", "lambda"))
    ]
    return Point(
        training_pairs=first["pairs"],
        val_pairs=max(trial["val_pairs"] for trial in winners),
        steps=max(trial["steps"] for trial in winners),
        scenes=first["test"][route]["scenes" if metric in _UNPAIRED_METRICS else "pairs"],
        scores=[trial["test"][route][metric] for trial in winners],
        halfway=fmean(known) if len(known) == len(winners) else None,
        diverged=sum(trial["state"] == "failed" for trial in same_setting),
    )


def _other_runs(evaluated: Mapping[str, Any], route: str, metric: str, model: str) -> list[Run]:
    """The page's runs that have a fair score on this route."""
    runs = []
    for name, summary in evaluated.items():
        record, scores = summary["record"], summary["metrics"].get(route, {})
        if metric in scores and not trained_against(scores, metric):
            same_model = record["settings"]["model"] == model
            runs.append(Run(name, same_model, record["pairs"], record["val_pairs"], last_step(summary), scores[metric]))
    return runs


def _route(
    route: str, groups: Sequence[Sequence[Row]], summary: Mapping[str, Any], evaluated: Mapping[str, Any]
) -> dict[str, Any] | None:
    groups = [winners for winners in groups if route in winners[0]["test"]]
    metric = headline([trial["test"][route] for winners in groups for trial in winners])
    if metric is None:
        return None
    lines: dict[str, list[Point]] = defaultdict(list)
    for winners in groups:
        lines[winners[0]["run"]].append(_point(winners, route, metric, summary))
    runs, models = summary["runs"], {trial["run"]: trial["model"] for trial in summary["trials"]}
    title = f"{route_title(route)}: {TITLES[metric]} {'↓' if lower_is_better(metric) else '↑'}"
    scenes = min(point.scenes for line in lines.values() for point in line)
    return {
        "name": route,
        "title": title,
        "plot": plots.against_pairs(
            f"{title}, on {scenes} test scenes",
            {run: {point.pairs: point.scores for point in line} for run, line in lines.items()},
            [run for run in lines if not runs[run]["uses_pairs"]],
            list(runs),
        ),
        "findings": [
            f"{run}: "
            + finding(line, metric, runs[run]["total_pairs"], _other_runs(evaluated, route, metric, models[run]))
            for run, line in lines.items()
            if len(line) > 1
        ],
        "points": {(run, point.training_pairs): point for run, line in lines.items() for point in line},
    }


def _responses(trials: Sequence[Row], groups: Mapping[tuple[str, int], Sequence[Row]]) -> list[str]:
    gathered: dict[tuple[str, str, str], dict[str, list[tuple[float, float, bool]]]] = defaultdict(dict)
    for trial in trials:
        winners = groups.get((trial["run"], trial["pairs"]))
        if winners and trial["val_score"] is not None and trial["state"] != "failed":
            label = f"{trial['pairs']} training + {winners[0]['val_pairs']} validation pairs"
            for name, weight in trial["lambda"].items():
                line = gathered[trial["run"], name, trial["val_metric"]].setdefault(label, [])
                line.append((weight, trial["val_score"], trial["state"] == "finished"))
    drawn = []
    for (run, name, metric), lines in gathered.items():
        if len({weight for line in lines.values() for weight, _, _ in line}) > 1:
            route, _, key = metric.rpartition("/")
            marked = any(trained_against(t["test"].get(route, {}), key) for t in trials if t["run"] == run)
            title = f"{run}, {route_title(route)}\n{TITLES[key]} on val{' († trained against it)' if marked else ''}"
            drawn.append(plots.response(title, name, lines, lower_is_better(key)))
    return drawn


def sweep_section(folder: Path, data_hash: str, evaluated: Mapping[str, Any]) -> dict[str, Any] | None:
    """None if there is no sweep of this data. `evaluated` has the summaries of the page's runs, by name."""
    if not (path := folder / SUMMARY).is_file() or (summary := read_json(path))["data_hash"] != data_hash:
        return None
    trials = summary["trials"]
    groups: dict[tuple[str, int], list[Row]] = defaultdict(list)
    for trial in (trial for trial in trials if trial["winner"]):
        groups[trial["run"], trial["pairs"]].append(trial)
    routes = dict.fromkeys(route for trial in trials for route in trial["test"])
    return {
        "routes": [shown for route in routes if (shown := _route(route, list(groups.values()), summary, evaluated))],
        "groups": list(groups.values()),
        "responses": _responses(trials, groups),
        "notes": summary.get("notes", []),
        "states": Counter(trial["state"] for trial in trials),
        "failed": [trial for trial in trials if trial["state"] == "failed"],
    }
