"""A pool of worker processes that cannot outlive the process that started it."""

import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from threading import Thread

from ..errors import UserError


@contextmanager
def worker_pool(workers: int) -> Iterator[ProcessPoolExecutor]:
    """Open a process pool whose workers exit when their parent does, even if it is killed with SIGKILL."""
    pool = ProcessPoolExecutor(workers, initializer=_watch_parent)
    try:
        yield pool
    except BrokenProcessPool:
        raise UserError("a worker process was killed, most likely because the machine ran out of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _watch_parent() -> None:
    Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
