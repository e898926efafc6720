"""The `evaluate` stage: score a run's model on the test split, and gather what the report shows of it."""

from pathlib import Path
from typing import Any

from ..components.data.shards import Manifest
from ..components.errors import UserError
from ..components.evaluation.backbones import Backbones
from ..components.evaluation.evaluate import Evaluation, evaluate
from ..components.evaluation.judge import Judge
from ..components.inference.translator import Translator
from ..components.stored import read_json, write_json
from .console import say
from .tracking import Tracker
from .work import HISTORY, MODEL, RECORD, read_history
from .workspace import Workspace, replacing

SUMMARY = "summary.json"
_SHOWN = ("miou", "rel", "judge_miou", "lpips", "fid", "kid", "swd", "agreement")


def save_sheets(evaluations: dict[str, Evaluation], folder: Path) -> dict[str, Any]:
    """Write the grids, and return each one's file and captions by route and name."""
    listed: dict[str, Any] = {}
    for route, evaluation in evaluations.items():
        for name, sheet in evaluation.sheets.items():
            sheet.picture.save(folder / f"{route}.{name}.png")
            listed.setdefault(route, {})[name] = {"file": f"{route}.{name}.png", "captions": sheet.captions}
    return listed


def run_evaluate(workspace: Workspace, name: str) -> None:
    workspace.params.run(name)
    folder, data_hash = workspace.results / name, Manifest.load(workspace.shards).data_hash
    if not (folder / RECORD).is_file():
        raise UserError(f"{name} has not been trained; run `fewpair train {name}` first")
    record = read_json(folder / RECORD)
    if record["data_hash"] != data_hash:
        raise UserError(f"{name} was trained on other data; run `fewpair train {name}` again")
    translator = Translator.load(folder / MODEL, workspace.params.compute.device)
    judge = Judge.load(workspace.judge, data_hash)
    evaluations = evaluate(translator, workspace.shards, judge, Backbones(translator.device))
    metrics = {route: evaluation.scores for route, evaluation in evaluations.items()}

    (folder / "metrics.json").unlink(missing_ok=True)
    write_json(folder / "metrics.json", metrics)
    with replacing(workspace.evaluations / name) as fresh:
        history = read_history((folder / HISTORY).read_text(encoding="utf-8"))
        summary = {"record": record, "metrics": metrics, "history": history, "sheets": save_sheets(evaluations, fresh)}
        write_json(fresh / SUMMARY, summary, indent=None)
    for route, scores in metrics.items():
        shown = [f"{key} {scores[key]:.3f}" for key in _SHOWN if key in scores]
        say(f"{name} {route}: {', '.join(shown) or 'no test pairs to score'} ({scores['scenes']} test scenes)")
    if not metrics:
        say(f"{name}: the test split has nothing to translate, so there are no scores")

    tracked = Tracker.of(workspace).run(name, record["fingerprint"])
    tracked.log_test(metrics, workspace.evaluations / name, "test", {})
