"""What a sweep leaves in `results/sweep`: a table of its trials, the winners' models and scores, the best settings."""

import csv
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ...components.evaluation.backbones import Backbones
from ...components.evaluation.evaluate import evaluate
from ...components.evaluation.judge import Judge
from ...components.inference.translator import Translator
from ...components.modalities import Scores
from ...components.models.table import MODELS
from ...components.settings import merge
from ...components.stored import write_json
from ..runs.code import code_hash
from ..runs.work import TrainingRun
from ..settings.params import Sweep
from ..settings.workspace import Workspace
from ..sweep.curve import history_of
from ..sweep.search import Group, Search, total_pairs
from ..sweep.trial import Trial
from ..tracking.tracked_run import flatten

SUMMARY, TRIALS, BEST = "summary.json", "trials.csv", "best.yaml"
_COLUMNS = ("run", "model", "pairs", "seed", "pair_seed", "state", "winner")


def model_folder(group: Group, trial: Trial) -> str:
    config = trial.work.config
    return f"models/{group.name}-seed{config.seed}-draw{config.pair_seed}"


def scores_key(work: TrainingRun) -> str:
    """Where a winner's test scores are kept. Its own fingerprint leaves out the test scenes and the scoring code."""
    return f"{work.key}/test-{work.inputs.data_hash}-{code_hash(evaluate.__module__)}.json"


def score_winner(trial: Trial, folder: Path, workspace: Workspace, backbones: Backbones) -> dict[str, Scores]:
    """Bring a winner's model to `folder`, and score it on the test split unless that was done on this data."""
    work = trial.work
    work.fetch_model(folder)
    key = scores_key(work)
    if not work.storage.exists(key):
        translator, judge = (
            Translator.load(folder, work.compute.device),
            Judge.load(workspace.judge, work.inputs.data_hash),
        )
        found = evaluate(
            translator, workspace.pinned_shards, judge, backbones, trained_against=work.config.pretrained()
        )
        work.storage.write(key, json.dumps({route: result.scores for route, result in found.items()}).encode())
    scores: dict[str, Scores] = json.loads(work.storage.read(key))
    return scores


def row(group: Group, trial: Trial, test: Mapping[str, Scores] | None) -> dict[str, Any]:
    config = trial.work.config
    record = trial.work.record() if trial.state == "finished" else {}
    # All of a group's trials are validated on the same scenes, and only finished ones have a record.
    validated = record or next((winner.work.record() for winner in group.winners), {})
    val_pairs = validated.get("val_pairs")
    return {
        "run": group.run,
        "model": config.model,
        "pairs": group.pairs,
        "seed": config.seed,
        "pair_seed": config.pair_seed,
        "state": trial.state,
        "winner": test is not None,
        "lambda": trial.lambdas,
        "steps": trial.step,
        "val_metric": group.metric,
        "val_score": trial.score,
        "val_pairs": val_pairs,
        "pairs_used": None if val_pairs is None else group.pairs + val_pairs,
        "seconds": record.get("seconds"),
        "test": test or {},
        "model_folder": model_folder(group, trial) if test is not None else None,
        "fingerprint": trial.work.fingerprint,
        "error": trial.error,
    }


def describe_runs(sweep: Sweep, shards: Path) -> dict[str, Any]:
    return {
        run: {
            "uses_pairs": MODELS[config.model].pair_use != "none",
            "total_pairs": total_pairs(shards, config),
        }
        for run, config in sweep.runs.items()
    }


def winners_curves(search: Search) -> dict[str, Any]:
    """Each winner's validation scores and schedule, by its fingerprint. They show whether it had converged."""
    return {
        trial.work.fingerprint: {
            "steps": trial.work.record()["settings"]["steps"],
            "decay": trial.work.config.decay,
            "history": [
                (step, scores)
                for step, metrics in history_of(trial.work)
                if (scores := {key: value for key, value in metrics.items() if key.startswith("val/")})
            ],
        }
        for group in search.groups
        for trial in group.winners
    }


def as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def write_tables(folder: Path, rows: list[dict[str, Any]], about: Mapping[str, Any]) -> None:
    """`about` is what the summary holds besides the rows."""
    flat = [{key: value for key, value in flatten(row, "/") if not key.endswith("_backbone")} for row in rows]
    columns = list(dict.fromkeys([*_COLUMNS, *(key for row in flat for key in row)]))
    columns.sort(key=lambda key: 0 if key in _COLUMNS else 1 if key.startswith("lambda/") else 3 if "/" in key else 2)
    with (folder / TRIALS).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({key: as_text(value) for key, value in row.items()} for row in flat)
    write_json(folder / SUMMARY, {**about, "trials": rows})


def write_best(folder: Path, sweep: Sweep, search: Search) -> None:
    """Each winner, with its best seed on `val`, as a run that gives its model again."""
    runs = {}
    for group in (group for group in search.groups if group.winners):
        trial = min(group.winners, key=lambda trial: trial.curve.sign * (trial.score or 0))
        config = trial.work.config
        changes = {"lambdas": trial.lambdas, "seed": config.seed, "pair_seed": config.pair_seed}
        changes |= {} if isinstance(config.pairs, tuple) else {"pairs": config.pairs}
        changes |= {"encoding": config.encoding} if config.encoding else {}
        runs[group.name] = json.loads(json.dumps(merge(sweep.written[group.run], changes)))
    yaml = YAML(typ="safe")
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    with (folder / BEST).open("w", encoding="utf-8") as file:
        file.write(
            "# The best settings on val, for each run and number of pairs. Paste any under `runs` in params.yaml.\n"
        )
        yaml.dump({"runs": runs}, file)
