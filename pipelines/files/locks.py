"""Locks in storage, so that two processes never do the same work at once, even from two workspaces or machines."""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from ..console import warn
from .storage import Storage

RENEW_SECONDS, EXPIRE_SECONDS = 5.0, 60.0


@contextmanager
def exclusive(storage: Storage, key: str, name: str) -> Iterator[None]:
    """Wait until no other process holds `key`, and hold it. `name` is what to call the work meanwhile."""

    def announce() -> None:
        warn(f"Another process is already at work on {name}. Waiting for it to end.")

    hold = _file_lock if storage.is_local else _lease
    with hold(storage, f"locks/{key}", announce):
        yield


@contextmanager
def _file_lock(storage: Storage, key: str, announce: Callable[[], None]) -> Iterator[None]:
    lock = FileLock(storage.path(key))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        announce()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _lease(storage: Storage, key: str, announce: Callable[[], None]) -> Iterator[None]:
    """An object store has no locks. So the holder keeps rewriting a file, which expires once it stops changing."""
    own, released = f"{key}/{uuid.uuid4().hex}", threading.Event()

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError):
                storage.write(own, uuid.uuid4().bytes)

    renewer = threading.Thread(target=renew, daemon=True)
    try:
        _acquire_lease(storage, key, own, announce)
        renewer.start()
        yield
    finally:
        released.set()
        with suppress(OSError, RuntimeError):
            renewer.join()
        with suppress(OSError):
            storage.remove_file(own)


def _acquire_lease(storage: Storage, key: str, own: str, announce: Callable[[], None]) -> None:
    """Write `own`, and keep it if it is the only file there. Two that write together both step back and try again."""
    first_seen: dict[tuple[str, bytes], float] = {}
    while True:
        storage.write(own, b"")
        others = [path for name in storage.files(key) if (path := f"{key}/{name}") != own]
        if not others:
            return
        storage.remove_file(own)
        had_seen_any = bool(first_seen)
        for other in others:
            with suppress(OSError):  # It was released meanwhile.
                since = first_seen.setdefault((other, storage.read(other)), time.monotonic())
                if time.monotonic() - since > EXPIRE_SECONDS:
                    storage.remove_file(other)
        if first_seen and not had_seen_any:
            announce()
        time.sleep(random.uniform(0.2, 0.6) * RENEW_SECONDS)
