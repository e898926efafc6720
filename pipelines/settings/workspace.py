"""A workspace: the folder that holds `params.yaml`, and where each thing lies in it."""

import atexit
import os
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..files.folders import snapshot

if TYPE_CHECKING:
    from ..files.storage import Storage
    from .params import Params

STATE = ".fewpair"
TEMPLATES = Path(__file__).parents[1] / "templates"


class Workspace:
    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path.cwd()).resolve()
        # `dvc exp run --temp` works in a copy that lacks the ignored folders. DVC_ROOT names the real workspace.
        real = Path(os.environ.get("DVC_ROOT", self.root)).resolve()
        self.home = real if self.root.is_relative_to(real / ".dvc") else self.root
        self.state = self.home / STATE
        """Checkpoints, finished work and MLflow's files. DVC does not know of it, so it never deletes it."""
        self.shards = self.root / "data" / "shards"
        self.results = self.root / "results"
        self.judge = self.results / "judge"
        self.sweep = self.results / "sweep"
        self.evaluations = self.results / "evaluations"
        self.report = self.results / "report.html"

    @cached_property
    def pinned_shards(self) -> Path:
        """The shards as they are now, for the rest of this process, even if `prepare` or DVC replaces them."""
        from ...components.data.shards import Manifest

        Manifest.load(self.shards)  # It says what to do if there are none.
        atexit.register((stack := ExitStack()).close)
        return stack.enter_context(snapshot(self.shards))

    @cached_property
    def params(self) -> "Params":
        from .params import Params

        return Params.load(self.root)

    @cached_property
    def storage(self) -> "Storage":
        from ..files.storage import Storage

        place = self.params.compute.storage or str(self.state / "storage")
        return Storage(place if "://" in place else str(self.home / Path(place).expanduser()))
