"""What a sweep leaves in `results/sweep`: a table of its trials, the winners' models and scores, the best settings."""

import csv
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ...components.backbones.evaluation import Backbones
from ...components.evaluation.evaluate import evaluate
from ...components.evaluation.judge import Judge
from ...components.inference.translator import Translator
from ...components.modalities import Scores
from ...components.models.table import MODELS
from ...components.settings import merge
from ...components.stored import write_json
from ..nested import flatten
from ..runs.code import code_hash
from ..runs.history import History
from ..runs.training_run import TrainingRun
from ..settings.params import Sweep
from ..settings.workspace import Workspace
from ..sweep.search import Group, Search, total_pairs
from ..sweep.trial import Trial

SUMMARY = "summary.json"
TRIALS = "trials.csv"
BEST = "best.yaml"
_FIRST_COLUMNS = ("run", "model", "pairs", "seed", "pair_seed", "state", "winner")


def model_folder(group: Group, trial: Trial) -> str:
    """Return the folder of a winner's model, relative to `results/sweep`."""
    config = trial.run.config
    return f"models/{group.name}-seed{config.seed}-draw{config.pair_seed}"


def scores_key(run: TrainingRun) -> str:
    """Return the storage key of a winner's test scores.

    It names the data and the scoring code, since the run's fingerprint covers neither the test scenes nor that code.
    """
    return f"{run.key}/test-{run.inputs.data_hash}-{code_hash(evaluate.__module__)}.json"


def score_winner(trial: Trial, folder: Path, workspace: Workspace, backbones: Backbones) -> dict[str, Scores]:
    """Copy a winner's model to `folder`, and return its test scores. They are cached in storage."""
    run = trial.run
    run.fetch_model(folder)
    key = scores_key(run)
    if not run.storage.exists(key):
        translator = Translator.load(folder, run.compute.device)
        judge = Judge.load(workspace.judge, run.inputs.data_hash)
        found = evaluate(translator, workspace.pinned_shards, judge, backbones, trained_against=run.config.pretrained())
        run.storage.write(key, json.dumps({route: result.scores for route, result in found.items()}).encode())
    scores: dict[str, Scores] = json.loads(run.storage.read(key))
    return scores


def row(group: Group, trial: Trial, test: Mapping[str, Scores] | None) -> dict[str, Any]:
    """Return a trial's row of the table. Only winners have `test` scores."""
    config = trial.run.config
    record = trial.run.record() if trial.state == "finished" else {}
    # All of a group's trials are validated on the same scenes, and only finished ones have a record.
    validated = record or next((winner.run.record() for winner in group.winners), {})
    val_pairs = validated.get("val_pairs")
    return {
        "run": group.run_name,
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
        "fingerprint": trial.run.fingerprint,
        "error": trial.error,
    }


def describe_runs(sweep: Sweep, shards: Path) -> dict[str, Any]:
    """Return, for each swept run, whether its model uses pairs and how many the data has."""
    return {
        run: {
            "uses_pairs": MODELS[config.model].pair_use != "none",
            "total_pairs": total_pairs(shards, config),
        }
        for run, config in sweep.runs.items()
    }


def winners_curves(search: Search) -> dict[str, Any]:
    """Return each winner's validation scores and schedule by its fingerprint, for the report's convergence check."""
    curves = {}
    for group in search.groups:
        for trial in group.winners:
            curves[trial.run.fingerprint] = {
                "steps": trial.run.record()["settings"]["steps"],
                "decay": trial.run.config.decay,
                "history": _validations(trial.run.history()),
            }
    return curves


def _validations(history: History) -> History:
    """Keep only the validation metrics, and the steps that have any."""
    validations = []
    for step, metrics in history:
        scores = {name: value for name, value in metrics.items() if name.startswith("val/")}
        if scores:
            validations.append((step, scores))
    return validations


def as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def _column_order(column: str) -> int:
    """The trial's main facts come first, then its λs, its other facts, and its test scores."""
    if column in _FIRST_COLUMNS:
        return 0
    if column.startswith("lambda/"):
        return 1
    return 3 if "/" in column else 2


def write_tables(folder: Path, rows: list[dict[str, Any]], about: Mapping[str, Any]) -> None:
    """Write the rows to `trials.csv`, and with the fields of `about` to `summary.json`."""
    flat = [{key: value for key, value in flatten(row, "/") if not key.endswith("_backbone")} for row in rows]
    columns = list(dict.fromkeys([*_FIRST_COLUMNS, *(key for row in flat for key in row)]))
    columns.sort(key=_column_order)
    with (folder / TRIALS).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows({key: as_text(value) for key, value in row.items()} for row in flat)
    write_json(folder / SUMMARY, {**about, "trials": rows})


def write_best(folder: Path, search: Search) -> None:
    """Write `best.yaml`: for each group, the settings that train its winner again."""
    runs = {}
    for group in search.groups:
        if group.winners:
            settings = merge(search.sweep.written[group.run_name], _winning_settings(group))
            runs[group.name] = json.loads(json.dumps(settings))  # Plain lists, and no shared values to become aliases.
    yaml = YAML(typ="safe")
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    with (folder / BEST).open("w", encoding="utf-8") as file:
        file.write(
            "# The best settings on val, for each run and number of pairs. Paste any under `runs` in params.yaml.\n"
        )
        yaml.dump({"runs": runs}, file)


def _winning_settings(group: Group) -> dict[str, Any]:
    """Return what the sweep set for the group's winner, with the seed that scored best on `val`."""
    trial = min(group.winners, key=lambda trial: trial.curve.sign * (trial.score or 0))
    config = trial.run.config
    settings: dict[str, Any] = {"lambdas": trial.lambdas, "seed": config.seed, "pair_seed": config.pair_seed}
    if not isinstance(config.pairs, tuple):  # A list of scenes stays as the user wrote it.
        settings["pairs"] = config.pairs
    if config.encoding:
        settings["encoding"] = config.encoding
    return settings
