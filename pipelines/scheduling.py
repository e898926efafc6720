"""Environment variables that let fewpair share the cores with other programs. A user's own values always win."""

import os

NICENESS = "RAY_worker_niceness"
WAITING = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
"""The variables that say how an idle OpenMP thread waits."""
BRIEF_SPIN = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "1000"}
"""GNU OpenMP follows the spin count, and other OpenMP libraries follow the policy."""
PINNED = {"OMP_PROC_BIND": "true", "GOMP_SPINCOUNT": "10000"}
_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def openmp_defaults() -> dict[str, str]:
    """Return variables that make idle threads spin briefly and then sleep, unless the user set their own.

    OpenMP reads them when PyTorch is imported. By default its threads spin for milliseconds, which on a busy machine
    takes the core from the very thread that they wait for.
    """
    if any(name in os.environ for name in WAITING):
        return {}
    return dict(BRIEF_SPIN)


def worker_environment(one_worker_on_all_cores: bool = False) -> dict[str, str]:
    """Return the variables that Ray's workers need beside this process's own.

    Workers get this process's niceness, where Ray would give them 15.
    A worker that has all the cores gets one thread pinned to each. Otherwise a busy machine puts two threads on one
    core, where oneDNN's backward pass spins on the other until its time slice ends.
    """
    set_by_user = any(os.environ.get(name) not in (None, BRIEF_SPIN.get(name)) for name in (*WAITING, *_BINDING))
    pinning = PINNED if one_worker_on_all_cores and not set_by_user else {}
    return {**openmp_defaults(), **pinning, NICENESS: os.environ.get(NICENESS, str(os.nice(0)))}
