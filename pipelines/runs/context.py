"""The inputs, storage and compute settings that the runs of one command share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ...components.data.shards import Manifest
from ...components.errors import UserError
from ...components.models.config import RunConfig
from ..files.storage import Storage
from ..settings.params import Compute
from ..settings.workspace import Workspace
from .identity import ShardIndex
from .inputs import Inputs
from .training_run import TrainingRun


@dataclass(frozen=True)
class RunContext:
    """Where runs read their inputs and store their results."""

    inputs: Inputs
    storage: Storage
    compute: Compute

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        """Return a workspace's context, on a snapshot of its shards."""
        inputs = Inputs(Manifest.load(workspace.pinned_shards).data_hash, workspace.pinned_shards)
        return cls(inputs, workspace.storage, workspace.params.compute)

    @cached_property
    def _index(self) -> ShardIndex:
        return self.inputs.index(self.storage)

    def plan(self, name: str, config: RunConfig) -> TrainingRun:
        """Return the run that trains these settings on this context's shards. Nothing is trained yet."""
        try:
            identity = self._index.identify(config)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
        return TrainingRun(name, identity, config, self._index.manifest, self.inputs, self.storage, self.compute)
