"""The `prepare` stage: the user's folders, or the demo's scenes, to shards."""

from ..components.data.config import DEMO
from ..components.data.demo.write import MODALITIES, write_demo
from ..components.data.layouts import list_scenes
from ..components.data.prepare import prepare
from ..components.errors import UserError, unknown
from .console import progress, say
from .workspace import Workspace, replacing

_MAX_DEMO_SIDE = 512


def run_prepare(workspace: Workspace) -> None:
    config = workspace.params.data
    if config.path == DEMO:
        for name in config.modalities.keys() - set(MODALITIES):
            raise UserError(f"data.modalities: the demo has an {unknown('modality', name, MODALITIES)}")
        if config.size == "native" or max(config.size) > _MAX_DEMO_SIDE:
            raise UserError(f"data.size: the demo is rendered at {_MAX_DEMO_SIDE} on a side at most")
        say(f"Rendering the demo's street scenes into {workspace.state / DEMO}")
        with replacing(workspace.state / DEMO, internal=True) as folder:
            write_demo(folder, config.size)
    scenes = list_scenes(config, workspace.state if config.path == DEMO else workspace.home)
    with replacing(workspace.shards) as folder:
        manifest = prepare(config, scenes, folder, lambda results: progress(results, "Reading scenes", len(scenes)))
    for note in manifest.notes:
        say(note)
    for name, split in manifest.splits.items():
        say(f"{name}: " + (", ".join(f"{count} {group}" for group, count in split.groups.items()) or "no scenes"))
