"""Stop cleanly on Ctrl-C. Ray's blocking calls run in the background, so the driver can ask workers to save."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from threading import Thread

from ..console import warn
from ..runs.checkpoints import Checkpoints
from ..runs.training_run import TrainingRun

_SECONDS_TO_SAVE = 60


def in_background(function: Callable[[], object]) -> Future[object]:
    """Call a function on a daemon thread, so that Ctrl-C reaches the caller and exit does not wait for it."""
    future: Future[object] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def save_and_stop(runs: Sequence[TrainingRun], outcome: Future[object]) -> None:
    """Ask the runs' workers to save a checkpoint and return. Wait for `outcome`, which ends when they have."""
    warn("Saving a checkpoint. Press Ctrl-C again to stop without it.")
    all_checkpoints = [Checkpoints(run.storage, run.fingerprint) for run in runs]
    try:
        for checkpoints in all_checkpoints:
            checkpoints.interrupt()
        wait([outcome], _SECONDS_TO_SAVE)
    finally:
        for checkpoints in all_checkpoints:
            checkpoints.withdraw_interrupt()
