"""The report's answer to "how many pairs do I need?"."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from ...components.evaluation.scoring import lower_is_better
from ...components.stored import read_json
from ..sweep.results import SUMMARY
from . import plots
from .titles import TITLES, headline, route_title

ENOUGH = 0.9
_MIN_REPEATS, _MIN_SCENES = 2, 20


def finding(line: Mapping[int, Sequence[float]], metric: str, scenes: int, total: int) -> str:
    """One sentence on a line of scores by pair count. It claims only what every repeat bears out.

    `total` is the number of pairs that the data has.
    """
    if min(map(len, line.values())) < _MIN_REPEATS:
        return "One seed cannot show how many pairs are enough; list several under `seeds`."
    if scenes < _MIN_SCENES:
        return f"{scenes} test scenes are too few to show how many pairs are enough."
    most, fewest = max(line), min(line)
    lower = lower_is_better(metric)
    worst, best = (max, min) if lower else (min, max)
    reference, whole = fmean(line[most]), f"all {most}" if most == total else str(most)

    def share(score: float) -> float:
        numerator, denominator = (reference, score) if lower else (score, reference)
        return numerator / denominator if denominator > 0 else 1.0

    def stated(count: int) -> str:
        mean = fmean(line[count])
        if lower:
            return f"{count} pairs give {1 / share(mean):.2f} times the error of {whole}"
        return f"{count} pairs give {share(mean):.0%} of the score of {whole}"

    if share(worst(line[most])) <= share(best(line[fewest])):
        return f"Going from {fewest} to {most} pairs gains nothing beyond the spread over seeds."
    fewer = sorted(count for count in line if count < most)
    for count in fewer:
        if all(share(worst(line[larger])) >= ENOUGH for larger in fewer if larger >= count):
            return f"{stated(count)}."
    return f"More pairs still help: {stated(fewer[-1])}."


def _route(route: str, winners: Sequence[Mapping[str, Any]], summary: Mapping[str, Any]) -> dict[str, Any] | None:
    scored = [trial for trial in winners if route in trial["test"]]
    metric = headline([trial["test"][route] for trial in scored])
    if metric is None:
        return None
    lines: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in scored:
        lines[trial["run"]][trial["pairs"]].append(trial["test"][route][metric])
    scenes = scored[0]["test"][route]["scenes" if metric in ("judge_miou", "fid", "swd") else "pairs"]
    title = f"{route_title(route)}: {TITLES[metric]} {'↓' if lower_is_better(metric) else '↑'}"
    runs = summary["runs"]
    flat = [run for run in lines if not runs[run]["uses_pairs"]]
    return {
        "name": route,
        "title": title,
        "plot": plots.against_pairs(f"{title}, on {scenes} test scenes", lines, flat, list(runs)),
        "findings": [
            f"{run}: {finding(line, metric, scenes, runs[run]['total_pairs'])}"
            for run, line in lines.items()
            if len(line) > 1
        ],
        "points": {
            (run, pairs): {"scores": scores, "mean": fmean(scores), "scenes": scenes}
            for run, line in lines.items()
            for pairs, scores in line.items()
        },
    }


def _responses(trials: Sequence[Mapping[str, Any]]) -> list[str]:
    gathered: dict[tuple[str, str, str], dict[str, list[tuple[float, float, bool]]]] = defaultdict(dict)
    counts = {trial["run"]: trial["val_pairs"] for trial in trials if trial["val_pairs"]}
    for trial in (trial for trial in trials if trial["val_score"] is not None and trial["state"] != "failed"):
        for name, weight in trial["lambda"].items():
            line = gathered[trial["run"], name, trial["val_metric"]].setdefault(f"{trial['pairs']} pairs", [])
            line.append((weight, trial["val_score"], trial["state"] == "finished"))
    drawn = []
    for (run, name, metric), lines in gathered.items():
        if len({weight for line in lines.values() for weight, _, _ in line}) > 1:
            route, _, key = metric.rpartition("/")
            title = f"{run}, {route_title(route)}\n{TITLES[key]} on {counts.get(run, 0)} val scenes"
            drawn.append(plots.response(title, name, lines))
    return drawn


def sweep_section(folder: Path, data_hash: str) -> dict[str, Any] | None:
    """None if there is no sweep of this data."""
    if not (path := folder / SUMMARY).is_file() or (summary := read_json(path))["data_hash"] != data_hash:
        return None
    trials = summary["trials"]
    winners = [trial for trial in trials if trial["winner"]]
    repeats = Counter((trial["run"], trial["pairs"]) for trial in winners)
    groups = {
        (trial["run"], trial["pairs"]): trial
        | {"lambdas": trial["lambda"], "repeats": repeats[trial["run"], trial["pairs"]]}
        for trial in winners
    }
    routes = dict.fromkeys(route for trial in winners for route in trial["test"])
    return {
        "routes": [shown for route in routes if (shown := _route(route, winners, summary))],
        "groups": list(groups.values()),
        "responses": _responses(trials),
        "states": Counter(trial["state"] for trial in trials),
        "failed": [trial for trial in trials if trial["state"] == "failed"],
    }
