"""The training loop. It owns precision, DDP, the running average, schedules, validation and checkpoints."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image
import torch
import torch.distributed as dist
from torch import Tensor

from ..data.augment import RawBatch
from ..data.loader import Loader, StepData
from ..data.store import Store
from ..memory import reuse_freed_memory
from ..models.base import Model, Terms
from .average import MovingAverage
from .best import BestWeights, Kept
from .capture import CapturedStep, to_device
from .checkpoint import State
from .meter import Diverged, Meter
from .step import Step
from .validation import Validation

CACHE_BYTES = 2 * 2**30
CHECKPOINT_SECONDS = 120.0
_LOGS_PER_RUN, _MAX_LOG_INTERVAL = 100, 200
_STEPS_BETWEEN_GLANCES = 20
"""Asking the other ranks about their clocks makes a GPU wait."""


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    history: list[tuple[int, dict[str, float]]] = field(default_factory=list)


class Report(NamedTuple):
    """What the loop has to say. Validation's part is on rank 0 alone. Between log steps there are no metrics."""

    step: int
    steps: int
    metrics: dict[str, float]
    pictures: dict[str, PIL.Image.Image]
    validated: bool
    checkpoint_due: bool
    """The same on all ranks."""


class Training:
    """One worker's part in training a model. With several workers, the process group must be up."""

    def __init__(
        self,
        model: Model[Any, Any],
        shards: Path,
        device: torch.device,
        *,
        rank: int = 0,
        workers: int = 1,
        cache_bytes: int = CACHE_BYTES,
        checkpoint_seconds: float = CHECKPOINT_SECONDS,
    ) -> None:
        reuse_freed_memory()
        config, task = model.config, model.task
        self.model = model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.progress = Progress()
        self.validation = Validation(model, shards)
        self.validation.load_networks(device)
        self._device, self._rank, self._workers, self._checkpoint_seconds = device, rank, workers, checkpoint_seconds
        self.loader = Loader(
            Store(shards, "train", task.size, cache_bytes),
            task.selection,
            augment=config.augment,
            crop=task.crop,
            batch_size=config.batch_size,
            seed=config.seed,
            rank=rank,
            workers=workers,
        )
        for lens in model.backbones().values():
            lens.budget = cache_bytes
        self.step = Step(model, device, distributed=workers > 1)
        self.take_step: Callable[[StepData], Terms] = (
            CapturedStep(self.step) if device.type == "cuda" and workers == 1 else self.step
        )
        self._average = MovingAverage(model)
        self._best = BestWeights(self._average.translator, self.validation.criteria)
        self.best = self._best.translator
        copies = {"average": self._average.translator.networks, "best": self.best.networks}
        self._state = State(model, self.step, copies, device)
        torch.manual_seed(config.seed * 65537 + rank + 1)
        torch.backends.cudnn.benchmark = True

    def save(self, folder: Path) -> None:
        """A step's loss comes before its update, so a finite loss does not vouch for the weights."""
        if not all(weight.isfinite().all() for weight in self.model.parameters() if weight.requires_grad):
            raise Diverged.at(self.progress.step, "a weight")
        self._state.save(folder, asdict(self.progress) | {"best": self._best.kept}, self._rank, self._workers)

    def load(self, folder: Path) -> None:
        saved = self._state.load(folder, self._rank)
        self._best.kept = {route: Kept(*kept) for route, kept in saved.pop("best").items()}
        if saved.pop("best_unscored", False) and self._rank == 0:
            self._best.set_scores(self.validation.scores(self.best))
        self.progress = Progress(**saved)

    def summary(self) -> dict[str, Any]:
        """The facts of `run.json`. Its own `select`, `best_step` and `best_score` are those of the main route."""
        selection, routes = self.model.task.selection, self._best.summary()
        return {
            "pairs": selection.pair_count,
            "unpaired": selection.unpaired_count,
            "val_pairs": self.validation.pairs,
            **routes[self.validation.criteria[0].routes[0]],
            "routes": routes,
            "seconds": round(self.progress.seconds, 1),
        }

    def load_steps(self, start: int, stop: int) -> Iterator[StepData]:
        """The loader's data, with the features of the model's lenses."""
        backbones, modalities = self.model.backbones(), self.model.task.modalities

        def picture(draw: RawBatch, name: str, position: int) -> Tensor:
            return modalities[name].encode(draw.values[name][position, None])[0]

        for step_data in self.loader.load_steps(self.model.needs, start, stop):
            for draw in step_data.raw_batches():
                for name in backbones.keys() & draw.values.keys():
                    draw.features[name] = backbones[name].recall(draw.scenes, partial(picture, draw, name))
            yield step_data

    def run(self, interrupted: Callable[[], bool] = bool) -> Iterator[Report]:
        """Train to the last step, pausing at each report. Only then may the caller `save`.

        If `interrupted` says so on any rank, a checkpoint is due at once.
        """
        model, progress, steps = self.model, self.progress, self.model.steps
        log_interval = min(math.ceil(steps / _LOGS_PER_RUN), _MAX_LOG_INTERVAL)
        validations = model.config.validations
        validation_steps = {math.ceil(steps * (i + 1) / validations) for i in range(validations)}
        glance = 1 if self._device.type == "cpu" or self._workers == 1 else _STEPS_BETWEEN_GLANCES
        meter = Meter(model.lambdas, self._workers)
        clock = checkpointed = time.monotonic()

        for step_data in self.load_steps(progress.step, steps):
            self.step.set_rates(progress.step)
            meter.add(self.take_step(to_device(step_data, self._device)))
            self._average.update(progress.step)
            progress.step += 1

            validating = progress.step in validation_steps
            logging = validating or progress.step % log_interval == 0
            due = (logging or progress.step % glance == 0) and self.on_any_rank(
                time.monotonic() - checkpointed > self._checkpoint_seconds or interrupted()
            )
            if not logging and not due:
                continue
            metrics, pictures = meter.read(progress.step), {}
            if logging:
                meter.clear()
                if validating and self._rank == 0:
                    metrics |= self._validate()
                    pictures = self.validation.pictures(self._average.translator)
                progress.history.append((progress.step, metrics))
            out_of_patience = validating and self._out_of_patience(validation_steps)
            now, due = time.monotonic(), due and not out_of_patience
            progress.seconds += now - clock
            clock, checkpointed = now, now if due else checkpointed
            yield Report(progress.step, steps, metrics if logging else {}, pictures, validating, due)
            if out_of_patience:
                return

    def _out_of_patience(self, validation_steps: Collection[int]) -> bool:
        """Whether no route has improved for `patience` validations. It is rank 0's verdict, on all ranks."""
        if (patience := self.model.config.patience) is None:
            return False
        improved = self._best.last_improvement
        stale = 0 if improved is None else sum(improved < at <= self.progress.step for at in validation_steps)
        return self.on_any_rank(self._rank == 0 and stale >= patience)

    def on_any_rank(self, condition: bool) -> bool:
        if self._workers == 1:
            return condition
        dist.all_reduce(votes := torch.tensor(float(condition), device=self._device))
        return bool(votes)

    def _validate(self) -> dict[str, float]:
        translator = self._average.translator
        scores = self.validation.scores(translator)
        self._best.update(translator, scores, self.progress.step)
        return {f"val/{name}": value for name, value in scores.items()}
