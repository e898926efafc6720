"""Hard links that let storage, MLflow and DVC's cache share one file of weights. None of them edits a file.

The copy in `results` stays a file of its own, since the user may write to it.
"""

import filecmp
import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ..files.folders import scratch_beside
from .training_run import TrainingRun


def link_if_equal(original: Path, copy: Path) -> None:
    """Replace `copy` by a hard link to `original`, if they have the same bytes and lie on one file system."""
    with suppress(OSError):
        if not original.samefile(copy) and filecmp.cmp(original, copy, shallow=False):
            with scratch_beside(copy) as scratch:
                os.link(original, scratch / "link")
                (scratch / "link").replace(copy)


def link_into_dvc_cache(run: TrainingRun, workspace: Path) -> None:
    """Put finished weights into DVC's cache before DVC copies them there, if DVC is running this stage."""
    original = run.local_weights
    if "DVC_ROOT" not in os.environ or original is None:
        return
    from dvc.repo import Repo

    with original.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    with Repo(str(workspace)) as repo:
        cache = repo.cache.local
        cache.add(str(original), cache.fs, md5, hardlink=True)
