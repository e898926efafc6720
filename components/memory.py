"""How much memory the process may have, and how it gets it."""

import ctypes
import platform
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_memory() -> int:
    """The bytes of RAM, or a container's limit if that is lower, and of swap. What is in use now plays no part."""
    import psutil

    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.is_file()]
    ram = min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])
    return int(ram + psutil.swap_memory().total)


def reuse_freed_memory() -> None:
    """Have glibc keep what is freed. Otherwise each large tensor or picture is mapped afresh, and faulting its pages in
    takes a fifth of a training step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**27)
        mallopt(_TRIM_THRESHOLD, 2**30)
