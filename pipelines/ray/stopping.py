"""Ray's calls run in the background, so that the driver can have the workers save when it is told to stop."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from threading import Thread

from ..console import warn
from ..runs.checkpoints import Checkpoints
from ..runs.work import TrainingRun

_SECONDS_TO_SAVE = 60


def in_background(function: Callable[[], object]) -> Future[object]:
    """On a daemon thread, so that Ctrl-C reaches the caller and nothing waits for the function."""
    future: Future[object] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def save_and_stop(works: Sequence[TrainingRun], outcome: Future[object]) -> None:
    """`outcome` is done once all their workers have returned."""
    warn("Saving a checkpoint. Press Ctrl-C again to stop without it.")
    requests = [Checkpoints(work.storage, work.fingerprint) for work in works]
    try:
        for checkpoints in requests:
            checkpoints.interrupt()
        wait([outcome], _SECONDS_TO_SAVE)
    finally:
        for checkpoints in requests:
            checkpoints.withdraw_interrupt()
