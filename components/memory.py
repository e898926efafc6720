"""The machine's memory limit, and the settings of the C allocator."""

import ctypes
import platform
from pathlib import Path

# The numbers of two `mallopt` parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def machine_memory() -> int:
    """Return the total bytes of RAM and swap, whether in use or free. A container's limit caps the RAM."""
    import psutil

    ram = psutil.virtual_memory().total
    for path in map(Path, _CONTAINER_LIMITS):
        if path.is_file():
            limit = path.read_text().strip()
            if limit.isdecimal():  # It is "max" if there is no limit.
                ram = min(ram, int(limit))
    return int(ram + psutil.swap_memory().total)


def reuse_freed_memory() -> None:
    """Make glibc keep freed memory for reuse.

    Otherwise each large tensor or image is mapped afresh, and its page faults take a fifth of a training step on a CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 128 * 2**20)  # Smaller blocks come from the heap.
        mallopt(_M_TRIM_THRESHOLD, 2**30)  # The heap keeps up to this much free memory.
