"""The training loop, which runs every model."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import PIL.Image
import torch
import torch.distributed as dist

from ..data.loader import StepData
from ..memory import reuse_freed_memory
from ..models.base import Model, Terms
from .average import MovingAverage
from .best import BestStep, BestWeights
from .capture import CapturedStep, to_device
from .checkpoint import TrainingState
from .loading import build_loader, load_steps_with_features
from .meter import Diverged, LossMeter
from .progress import Progress, Stopwatch
from .schedule import CheckpointTimer, Schedule
from .step import Step
from .validation import Validation

CACHE_BYTES = 2 * 2**30
CHECKPOINT_SECONDS = 120.0
_GPU_POLL_INTERVAL = 20
"""How many steps pass before GPU ranks ask each other whether a checkpoint is due. Asking makes a GPU wait."""
_SEED_STRIDE = 65537
"""More than any number of workers, so that no two pairs of seed and rank share a random stream."""


class Report(NamedTuple):
    """What the loop yields at a log step, or when a checkpoint is due."""

    step: int
    steps: int
    metrics: dict[str, float]
    """Mean losses, and on rank 0 any validation scores. It is empty between log steps."""
    pictures: dict[str, PIL.Image.Image]
    """Validation's example predictions, on rank 0 only."""
    validated: bool
    checkpoint_due: bool
    """The same on all ranks."""


class Training:
    """One worker's part in training a model. With several workers, the process group must be initialised first."""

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
        self._device, self._rank, self._workers = device, rank, workers
        self._checkpoint_seconds = checkpoint_seconds
        self.model = model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.progress = Progress()
        self.validation = Validation(model, shards)
        self.validation.load_networks(device)

        self.loader = build_loader(model, shards, cache_bytes=cache_bytes, rank=rank, workers=workers)
        for backbone in model.backbones().values():
            backbone.cache_bytes_left = cache_bytes

        self.step = Step(model, device, distributed=workers > 1)
        use_cuda_graphs = device.type == "cuda" and workers == 1
        self.take_step: Callable[[StepData], Terms] = CapturedStep(self.step) if use_cuda_graphs else self.step

        self._average = MovingAverage(model)
        self._best_weights = BestWeights(self._average.translator, self.validation.criteria)
        self.best = self._best_weights.translator
        copies = {"average": self._average.translator.networks, "best": self.best.networks}
        self._state = TrainingState(model, self.step, copies, device)

        torch.manual_seed(model.config.seed * _SEED_STRIDE + rank + 1)
        torch.backends.cudnn.benchmark = True

    def run(self, interrupted: Callable[[], bool] = lambda: False) -> Iterator[Report]:
        """Train to the last step, or until early stopping. The caller may `save` only while it holds a report.

        If `interrupted` returns True on any rank, a checkpoint is due at once.
        """
        progress = self.progress
        schedule = Schedule(self.model.steps, self.model.config.validations)
        losses = LossMeter(self.model.lambdas, self._workers)
        checkpoint_timer = CheckpointTimer(self._checkpoint_seconds)
        stopwatch = Stopwatch()

        for step_data in self.load_steps(progress.step, schedule.steps):
            self.step.set_rates(progress.step)
            losses.add(self.take_step(to_device(step_data, self._device)))
            self._average.update(progress.step)
            progress.step += 1

            logging = schedule.logs_at(progress.step)
            validating = schedule.validates_at(progress.step)
            checkpoint_due = False
            if logging or self._polls_at(progress.step):
                checkpoint_due = self.on_any_rank(checkpoint_timer.expired() or interrupted())
            if not logging and not checkpoint_due:
                continue

            # This raises if a loss is not finite, so a run that has diverged is neither logged nor saved.
            mean_losses = losses.means(progress.step)
            metrics: dict[str, float] = {}
            pictures: dict[str, PIL.Image.Image] = {}
            if logging:
                metrics |= mean_losses
                losses.clear()
                if validating and self._rank == 0:
                    metrics |= self._validate()
                    pictures = self.validation.pictures(self._average.translator)
                progress.history.append((progress.step, metrics))

            stopping_early = validating and self._out_of_patience(schedule)
            if stopping_early:
                checkpoint_due = False  # A run that resumed from here would train on.
            if checkpoint_due:
                checkpoint_timer.restart()
            progress.seconds += stopwatch.lap()
            yield Report(progress.step, schedule.steps, metrics, pictures, validating, checkpoint_due)
            if stopping_early:
                return

    def load_steps(self, start: int, stop: int) -> Iterator[StepData]:
        """Yield the data of the steps in `range(start, stop)`, with backbone features."""
        return load_steps_with_features(self.model, self.loader, start, stop)

    def save(self, folder: Path) -> None:
        """Write this rank's part of a checkpoint."""
        # A step's loss is computed before its update, so a finite loss does not prove that the weights are finite.
        if not all(weight.isfinite().all() for weight in self.model.parameters() if weight.requires_grad):
            raise Diverged.at(self.progress.step, "a weight")
        progress = asdict(self.progress) | {"best": self._best_weights.best_steps}
        self._state.save(folder, progress, self._rank, self._workers)

    def load(self, folder: Path) -> None:
        """Resume from a checkpoint."""
        progress = self._state.load(folder, self._rank)
        self._best_weights.best_steps = {route: BestStep(*best) for route, best in progress.pop("best").items()}
        # A checkpoint that was upgraded from format 1 has each route's best weights, but not their scores.
        if progress.pop("best_unscored", False) and self._rank == 0:
            self._best_weights.set_scores(self.validation.scores(self.best))
        self.progress = Progress(**progress)

    def summary(self) -> dict[str, Any]:
        """Return the facts for `run.json`. Top-level `select`, `best_step` and `best_score` are the main route's."""
        selection = self.model.task.selection
        routes = self._best_weights.summary()
        main_route = self.validation.criteria[0].routes[0]
        return {
            "pairs": selection.pair_count,
            "unpaired": selection.unpaired_count,
            "val_pairs": self.validation.pairs,
            **routes[main_route],
            "routes": routes,
            "seconds": round(self.progress.seconds, 1),
        }

    def on_any_rank(self, condition: bool) -> bool:
        """Return whether `condition` is true on at least one rank. All ranks must call this together."""
        if self._workers == 1:
            return condition
        true_count = torch.tensor(float(condition), device=self._device)
        dist.all_reduce(true_count)
        return bool(true_count)

    def _polls_at(self, step: int) -> bool:
        """Return whether the ranks check for a due checkpoint after this step, even if it is not a log step."""
        polling_is_cheap = self._device.type == "cpu" or self._workers == 1
        return polling_is_cheap or step % _GPU_POLL_INTERVAL == 0

    def _validate(self) -> dict[str, float]:
        """Score the averaged weights, keep those that are the best so far, and return the scores."""
        translator = self._average.translator
        scores = self.validation.scores(translator)
        self._best_weights.update(translator, scores, self.progress.step)
        return {f"val/{name}": value for name, value in scores.items()}

    def _out_of_patience(self, schedule: Schedule) -> bool:
        """Return whether no route has improved for `patience` validations. Rank 0 decides for all ranks."""
        patience = self.model.config.patience
        if patience is None:
            return False
        improved_at = self._best_weights.last_improvement
        validations_since = 0 if improved_at is None else schedule.validations_between(improved_at, self.progress.step)
        return self.on_any_rank(self._rank == 0 and validations_since >= patience)
