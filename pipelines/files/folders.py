"""Replace files and folders atomically, and take snapshots of folders."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .ownership import check_replaceable

_IN_USE = "lock"
"""The file in a scratch folder that its process keeps locked. A kill releases the lock."""

_GITIGNORE = "# A scratch folder of fewpair's.\n*\n"
"""Keeps a scratch folder out of git, and marks it as fewpair's."""


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary folder on the same disk as `path`. Remove any that killed processes left there."""
    from filelock import FileLock, Timeout

    prefix = f".{path.name}-"
    path.parent.mkdir(parents=True, exist_ok=True)
    for other in path.parent.iterdir():
        if other.name.startswith(prefix) and _is_scratch_folder(other):
            with suppress(Timeout, OSError), FileLock(other / _IN_USE, timeout=0):
                shutil.rmtree(other)
    with (
        tempfile.TemporaryDirectory(dir=path.parent, prefix=prefix, ignore_cleanup_errors=True) as scratch,
        FileLock(Path(scratch, _IN_USE)),
    ):
        # The folder is marked only once it is locked, so that no other process takes it for stale.
        Path(scratch, ".gitignore").write_text(_GITIGNORE)
        yield Path(scratch)


def _is_scratch_folder(folder: Path) -> bool:
    try:
        return (folder / ".gitignore").read_bytes() == _GITIGNORE.encode()
    except OSError:
        return False


@contextmanager
def replacing(folder: Path, internal: bool = False) -> Iterator[Path]:
    """Yield an empty folder, which replaces `folder` if the block succeeds.

    It refuses to replace files that fewpair did not write, unless the folder is `internal`: a cache, not an output.
    """
    folder = folder.resolve()  # A link to another disk stays a link.
    outputs = [] if internal else [folder]
    check_replaceable(*outputs)
    with scratch_beside(folder) as scratch:
        fresh = scratch / "new"
        fresh.mkdir()
        yield fresh
        check_replaceable(*outputs)
        if folder.exists():
            folder.rename(scratch / "old")
        fresh.rename(folder)


def replace_file(path: Path, content: bytes) -> None:
    """Write an output file whole or not at all. It refuses to replace a file that fewpair did not write."""
    check_replaceable(path)
    with scratch_beside(path) as scratch:
        (scratch / "new").write_bytes(content)
        (scratch / "new").replace(path)


@contextmanager
def snapshot(folder: Path) -> Iterator[Path]:
    """Yield a copy of a flat folder that stays as it is if the folder is replaced. It uses hard links if it can."""
    folder = folder.resolve()
    with scratch_beside(folder) as scratch:
        copy = scratch / "snapshot"
        while True:
            inode = folder.stat().st_ino
            copy.mkdir()
            for path in filter(Path.is_file, folder.iterdir()):
                try:
                    os.link(path.resolve(), copy / path.name)
                except OSError:  # The file system has no hard links, or DVC's cache is on another one.
                    shutil.copyfile(path, copy / path.name)
            if folder.stat().st_ino == inode:  # Otherwise it was replaced midway.
                break
            shutil.rmtree(copy)
        yield copy
