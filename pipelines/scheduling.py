"""Environment variables that let fewpair share the cores with other programs. A user's own values always win."""

import os

NICENESS = "RAY_worker_niceness"
WAITING = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME")
"""The variables that say how an idle OpenMP thread waits."""
BRIEF_SPIN = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "1000"}
"""GNU OpenMP follows the count, and the others the policy."""


def openmp_defaults() -> dict[str, str]:
    """Have idle threads spin briefly, and then sleep. OpenMP reads these when PyTorch is imported.

    By default they spin for milliseconds. On a busy machine that takes the core from the very thread they wait for.
    """
    return {} if any(name in os.environ for name in WAITING) else dict(BRIEF_SPIN)


def worker_environment() -> dict[str, str]:
    """What Ray's workers need beside this process's own variables. Ray would run them at a niceness of 15."""
    return {**openmp_defaults(), NICENESS: os.environ.get(NICENESS, str(os.nice(0)))}
