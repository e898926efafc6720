"""What the quality benchmarks share: runs on one thread each, side by side, timed in seconds of their core.

A run goes through the product's loop and evaluation, without Ray. Its result is kept in the work folder, so the same
command goes on where it stopped. Empty that folder after a change of code.
"""

import multiprocessing
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock

from fewpair.components.backbones.evaluation import Backbones
from fewpair.components.backbones.frozen import FrozenBackbone
from fewpair.components.data.config import DataConfig
from fewpair.components.data.layouts import list_scenes
from fewpair.components.data.prepare import prepare
from fewpair.components.data.scenes import Scene
from fewpair.components.data.shards import Manifest
from fewpair.components.data.store import Store
from fewpair.components.evaluation.evaluate import evaluate
from fewpair.components.evaluation.judge import DESCRIPTION, Judge
from fewpair.components.hardware import cores
from fewpair.components.inference.translator import Translator
from fewpair.components.metrics.table import pooled_scores
from fewpair.components.models.table import MODELS, resolve
from fewpair.components.stored import read_json, write_json
from fewpair.components.training.loop import Training
from fewpair.components.training.setup import build_model
from fewpair.pipelines.files.folders import replacing
from fewpair.pipelines.stages.evaluate import save_sheets

CPU = torch.device("cpu")
Result = dict[str, Any]
"""Test scores by route, and `seconds` and `steps`."""
_FEATURE_CACHES: dict[Hashable, dict[Hashable, torch.Tensor]] = {}
"""Backbone features of test images, which the runs of a process share. Training always computes its own."""


class Trial(NamedTuple):
    name: str
    shards: Path
    settings: Mapping[str, Any]
    seconds: float | None = None
    """If set, it takes as many steps as fit in this time. With 0, it is scored untrained."""
    metrics: Sequence[str] | None = None
    """Which of the costly metrics to take. Unset, all."""
    routes: Sequence[str] | None = None


def sharded(folder: Path, data: Mapping[str, Any], keep: Callable[[Scene], bool] = lambda _: True) -> Path:
    """Shards of the scenes that `keep` accepts. It may also take files away from a scene."""
    if not folder.exists():
        config = DataConfig(**data, hold_out=0)
        with replacing(folder) as fresh:
            prepare(config, list(filter(keep, list_scenes(config, Path()))), fresh)
    return folder


def without_val(scene: Scene) -> bool:
    """For runs that keep their final weights, and so need no validation."""
    return scene.split != "val"


@cache
def backbones() -> Backbones:
    return Backbones(CPU)


def judge_of(shards: Path) -> Judge:
    with FileLock(shards / "lock"):
        if not (shards / DESCRIPTION).exists():
            Judge.fit(shards, backbones()).save(shards)
    return Judge.load(shards, Manifest.load(shards).data_hash)


def _training(trial: Trial, **changes: Any) -> Training:
    config = resolve({**trial.settings, **changes})
    return Training(build_model(MODELS[config.model], config, trial.shards), trial.shards, CPU)


def _steps_that_fit(trial: Trial, seconds: float) -> int:
    """Estimate the steps that fit in `seconds`, from the time of a few warm steps and of the backbone's features."""
    training = _training(trial, steps=12)
    backbones = training.model.backbones()
    start = time.process_time()
    steps = list(training.load_steps(0, 12))
    cached_scenes = sum(len(backbone.cache) for backbone in backbones.values())
    selection = training.model.task.selection
    scenes = sum(len({*selection.pairs, *selection.unpaired[name]}) for name in backbones)
    seconds -= (time.process_time() - start) / max(cached_scenes, 1) * scenes
    for step_data in islice(steps, 4):
        training.step(step_data)
    start = time.process_time()
    for step_data in steps[4:] * 2:
        training.step(step_data)
    return round(seconds / (time.process_time() - start) * 16)


def _score(trial: Trial, translator: Translator, folder: Path) -> Result:
    for part in translator.networks.modules():
        if isinstance(part, FrozenBackbone):
            part.cache = _FEATURE_CACHES.setdefault(part.config, {})
            part.cache_bytes_left = 2**30
    evaluations = evaluate(translator, trial.shards, judge_of(trial.shards), backbones(), trial.metrics, trial.routes)
    save_sheets(evaluations, folder)
    return {route: evaluation.scores for route, evaluation in evaluations.items()}


def _timed(training: Training) -> Result:
    """Train. The steps up to a validation count as long as the others did, which leaves validation out."""
    clock, steps, seconds, timed = time.process_time(), 0, 0.0, 0
    for report in training.run():
        if not (report.validated and training.validation.pairs):
            seconds, timed = seconds + time.process_time() - clock, timed + report.step - steps
        clock, steps = time.process_time(), report.step
    return {"seconds": seconds * steps / timed, "steps": steps}


def _run(trial: Trial) -> Result:
    folder = trial.shards.with_name(f"{trial.shards.name}-runs") / trial.name
    if not folder.exists():
        torch.set_num_threads(1)
        training = _training(trial, **({"steps": _steps_that_fit(trial, trial.seconds)} if trial.seconds else {}))
        result = {} if trial.seconds == 0 else _timed(training)
        with replacing(folder) as fresh:
            training.best.save(fresh / "model")
            write_json(fresh / "result.json", result | _score(trial, training.best, fresh))
        print(f"{trial.shards.name}: {trial.name} is done", flush=True)
    return dict(read_json(folder / "result.json"))


@cache
def _pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn"))


def run(trials: Sequence[Trial]) -> list[Result]:
    return list(_pool().map(_run, trials))


def constant_predictor(shards: Path, name: str) -> Result:
    """The test scores of one answer for all scenes: each pixel's commonest class, or its mean over the training set."""
    train, test = Store(shards, "train"), Store(shards, "test")
    kind, values = train.manifest.modalities[name], train.stack(train.having(name), name)
    if kind.is_categorical:
        answer = kind.decode(torch.stack([kind.encode(part).sum(0) for part in values.split(32)]).sum(0, keepdim=True))
    else:
        known = values > 0 if kind.kind == "depth" else torch.ones_like(values)
        answer = values.sum(0, keepdim=True) / known.sum(0).clamp_min(1)
    truth = test.stack(test.having(name), name)
    return pooled_scores(kind, kind.scene_sums(answer.expand_as(truth), truth).sum(0))
