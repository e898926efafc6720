"""What each worker process does: resume a run, drive the training loop, save checkpoints, and store the result."""

import io
import json
import tempfile
from pathlib import Path

import torch

from ...components.inference.translator import WEIGHTS
from ...components.models.table import MODELS
from ...components.stored import sha256
from ...components.training.loop import Report, Training
from ...components.training.setup import build_model
from .checkpoints import Checkpoints
from .history import Event, OnEvent, write_history
from .training_run import HISTORY, MODEL, RECORD, TrainingRun


def run_worker(run: TrainingRun, device: torch.device, on_event: OnEvent, rank: int = 0, workers: int = 1) -> None:
    """Train from the last checkpoint to the end, or until the driver asks the workers to save and stop.

    Every rank calls this. Only rank 0 sends events and stores the finished model.
    """
    shards = run.inputs.localise(run.storage)
    training = Training(
        build_model(MODELS[run.config.model], run.config, shards),
        shards,
        device,
        rank=rank,
        workers=workers,
        cache_bytes=int(run.compute.cache_gb * 2**30),
        checkpoint_seconds=run.compute.checkpoint_seconds,
    )
    checkpoints = Checkpoints(run.storage, run.fingerprint)
    checkpoints.restore(training)
    if rank == 0 and training.progress.history:
        # After a crash, the driver may have missed some of the events before the checkpoint.
        for event in run.replay(training.progress.history, training.model.steps):
            on_event(event)

    for report in training.run(checkpoints.interrupted):
        if rank == 0 and report.metrics:
            event = _as_event(report)
            run.store_pictures(event)
            on_event(event)
        if report.checkpoint_due and report.step < report.steps:
            checkpoints.save(training, rank)
            if training.on_any_rank(checkpoints.interrupted()):
                return

    if rank == 0:
        _store_result(run, training)
        checkpoints.remove()


def _as_event(report: Report) -> Event:
    """Encode the report's images as PNG files."""
    pictures = {}
    for route, picture in report.pictures.items():
        buffer = io.BytesIO()
        picture.save(buffer, "PNG", compress_level=1)
        pictures[route] = buffer.getvalue()
    return Event(report.step, report.steps, report.metrics, pictures)


def _store_result(run: TrainingRun, training: Training) -> None:
    """Store the best weights and the history. The record is written last, since it marks the run as finished."""
    with tempfile.TemporaryDirectory() as scratch:
        training.best.save(Path(scratch, MODEL))
        write_history(Path(scratch, HISTORY), training.progress.history)
        run.storage.upload(Path(scratch), run.key)
        checksum = sha256(Path(scratch, MODEL, WEIGHTS))
    model = training.model
    record = {
        "fingerprint": run.fingerprint,
        "data_hash": run.inputs.data_hash,
        "settings": run.config.model_dump(mode="json") | {"lambdas": model.lambdas, "steps": model.steps},
        **training.summary(),
        "weights_sha256": checksum,
        "identity": run.identity,
    }
    run.storage.write(f"{run.key}/{RECORD}", json.dumps(record, indent=2).encode())
