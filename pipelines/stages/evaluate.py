"""The `evaluate` stage: score a run's model on the test split, and gather what the report shows of it."""

from pathlib import Path
from typing import Any

from ...components.backbones.evaluation import Backbones
from ...components.data.shards import Manifest
from ...components.errors import UserError
from ...components.evaluation.evaluate import Evaluation, evaluate
from ...components.evaluation.judge import Judge
from ...components.inference.translator import Translator
from ...components.metrics.table import METRICS
from ...components.modalities import Scores
from ...components.models.table import restore
from ...components.stored import json_bytes, read_json, write_json
from ..console import say
from ..files.folders import replace_file, replacing
from ..runs.history import read_history
from ..runs.training_run import HISTORY, MODEL, RECORD
from ..settings.workspace import Workspace
from ..tracking.tracker import Tracker

SUMMARY = "summary.json"


def save_sheets(evaluations: dict[str, Evaluation], folder: Path) -> dict[str, Any]:
    """Write the grids, and return each one's file and captions by route and name."""
    listed: dict[str, Any] = {}
    for route, evaluation in evaluations.items():
        for name, sheet in evaluation.sheets.items():
            file = f"{route}.{name}.png"
            sheet.picture.save(folder / file)
            listed.setdefault(route, {})[name] = {"file": file, "captions": sheet.captions}
    return listed


def describe(scores: Scores) -> str:
    """Put a route's main scores in one line."""
    shown = []
    for metric in METRICS:
        if metric.printed and metric.name in scores:
            mark = " (biased: trained against its backbone)" if scores.get(metric.trained_against_key) else ""
            shown.append(f"{metric.name} {scores[metric.name]:.3f}{mark}")
    scenes = f"{scores['scenes']} test scene{'' if scores['scenes'] == 1 else 's'}"
    if 0 < scores["pairs"] < scores["scenes"]:
        scenes += f", {scores['pairs']} of them paired"
    return f"{', '.join(shown) or 'no test pairs to score'} ({scenes})"


def _read_record(folder: Path, name: str, data_hash: str) -> dict[str, Any]:
    """Read the record of a run, which must have been trained on the data with this hash."""
    if not (folder / RECORD).is_file():
        raise UserError(f"{name} has not been trained; run `fewpair train {name}` first")
    record: dict[str, Any] = read_json(folder / RECORD)
    if record["data_hash"] != data_hash:
        raise UserError(f"{name} was trained on other data; run `fewpair train {name}` again")
    return record


def run_evaluate(workspace: Workspace, name: str) -> None:
    """Score one run. Write its `metrics.json`, its grids and its summary, and log the scores to MLflow."""
    workspace.params.run(name)  # Raises an error if there is no such run.
    shards = workspace.pinned_shards
    folder = workspace.results / name
    data_hash = Manifest.load(shards).data_hash
    record = _read_record(folder, name, data_hash)
    translator = Translator.load(folder / MODEL, workspace.params.compute.device)
    judge = Judge.load(workspace.judge, data_hash)
    pretrained = restore(record["settings"]).pretrained()
    evaluations = evaluate(translator, shards, judge, Backbones(translator.device), trained_against=pretrained)
    metrics = {route: evaluation.scores for route, evaluation in evaluations.items()}

    replace_file(folder / "metrics.json", json_bytes(metrics))
    with replacing(workspace.evaluations / name) as fresh:
        history = read_history((folder / HISTORY).read_text(encoding="utf-8"))
        sheets = save_sheets(evaluations, fresh)
        summary = {"record": record, "metrics": metrics, "history": history, "sheets": sheets}
        write_json(fresh / SUMMARY, summary, indent=None)
    for route, scores in metrics.items():
        say(f"{name} {route}: {describe(scores)}")
    if not metrics:
        say(f"{name}: the test split has nothing to translate, so there are no scores")

    tracked = Tracker.of(workspace).run(name, record["fingerprint"])
    tracked.log_test(metrics, workspace.evaluations / name, "test", {})
