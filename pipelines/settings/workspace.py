"""A workspace: the folder that holds `params.yaml`, and where each thing lies in it."""

import atexit
import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..files.folders import snapshot
from ..files.ownership import check_replaceable

if TYPE_CHECKING:
    from ..files.storage import Storage
    from .params import Params

STATE = ".fewpair"
TEMPLATES = Path(__file__).parents[1] / "templates"


class Workspace:
    """The paths, settings and storage of one workspace. Imports are late, to keep `fewpair --help` quick."""

    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path.cwd()).resolve()
        # `dvc exp run --temp` works in a copy that lacks the ignored folders. DVC_ROOT names the real workspace.
        real = Path(os.environ.get("DVC_ROOT", self.root)).resolve()
        self.home = real if self.root.is_relative_to(real / ".dvc") else self.root
        self.state = self.home / STATE
        """Checkpoints, finished runs and MLflow's files. DVC does not know of it, so it never deletes it."""
        self.shards = self.root / "data" / "shards"
        self.results = self.root / "results"
        self.judge = self.results / "judge"
        self.sweep = self.results / "sweep"
        self.evaluations = self.results / "evaluations"
        self.report = self.results / "report.html"

    def check_outputs(self, runs: Iterable[str]) -> None:
        """Raise `UserError` if any stage of these runs would replace a file that fewpair did not write."""
        paths = [self.shards, self.judge, self.sweep, self.report]
        for run in runs:
            paths.append(self.evaluations / run)
            paths += [self.results / run / name for name in ("model", "run.json", "history.csv", "metrics.json")]
        check_replaceable(*paths)

    @cached_property
    def pinned_shards(self) -> Path:
        """A snapshot of the shards, which lasts for this process even if `prepare` or DVC replaces them."""
        from ...components.data.shards import Manifest

        Manifest.load(self.shards)  # If there are no shards, this raises an error that says what to do.
        stack = ExitStack()
        atexit.register(stack.close)
        return stack.enter_context(snapshot(self.shards))

    @cached_property
    def params(self) -> "Params":
        from .params import Params

        return Params.load(self.root)

    @cached_property
    def storage(self) -> "Storage":
        """`compute.storage`, or else a folder in the workspace's state."""
        from ..files.storage import Storage

        location = self.params.compute.storage or str(self.state / "storage")
        return Storage(location if "://" in location else str(self.home / Path(location).expanduser()))
