"""Locks in storage, so that two processes never train the same run at once, even from two workspaces or machines."""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from ..console import warn
from .storage import Storage

RENEW_SECONDS = 5.0
EXPIRE_SECONDS = 60.0


@contextmanager
def exclusive(storage: Storage, key: str, name: str) -> Iterator[None]:
    """Wait until no other process holds `key`, and hold it for the block. `name` is for the message while waiting."""

    def on_wait() -> None:
        warn(f"Another process is already at work on {name}. Waiting for it to end.")

    hold = _file_lock if storage.is_local else _lease
    with hold(storage, f"locks/{key}", on_wait):
        yield


@contextmanager
def _file_lock(storage: Storage, key: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a lock of the file system, which ends with its process."""
    lock = FileLock(storage.path(key))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(storage: Storage, key: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold a lease in an object store, which has no locks.

    The holder keeps rewriting a file under `key`. The lease expires once that file stops changing.
    """
    own_file = f"{key}/{uuid.uuid4().hex}"
    released = threading.Event()

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError):
                storage.write(own_file, uuid.uuid4().bytes)

    renewer = threading.Thread(target=renew, daemon=True)
    try:
        _acquire_lease(storage, key, own_file, on_wait)
        renewer.start()
        yield
    finally:
        released.set()
        with suppress(OSError, RuntimeError):
            renewer.join()
        with suppress(OSError):
            storage.remove_file(own_file)


def _acquire_lease(storage: Storage, key: str, own_file: str, on_wait: Callable[[], None]) -> None:
    """Write `own_file`, and keep it once it is the only file under `key`.

    Two processes that write at the same time both remove their files, and try again after a random wait.
    """
    first_seen: dict[tuple[str, bytes], float] = {}  # When each other file was first seen with each content.
    while True:
        storage.write(own_file, b"")
        paths = [f"{key}/{name}" for name in storage.files(key)]
        others = [path for path in paths if path != own_file]
        if not others:
            return
        storage.remove_file(own_file)
        had_seen_any = bool(first_seen)
        for other in others:
            with suppress(OSError):  # It was released meanwhile.
                since = first_seen.setdefault((other, storage.read(other)), time.monotonic())
                if time.monotonic() - since > EXPIRE_SECONDS:
                    storage.remove_file(other)
        if first_seen and not had_seen_any:
            on_wait()
        time.sleep(random.uniform(0.2, 0.6) * RENEW_SECONDS)
