"""How the process gets its memory."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """Have glibc keep what is freed. Otherwise each large tensor or picture is mapped afresh, and faulting its pages in
    takes a fifth of a training step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**27)
        mallopt(_TRIM_THRESHOLD, 2**30)
