"""The `prepare` stage: write the user's folders, or the demo's scenes, as shards."""

from functools import partial
from pathlib import Path

from ...components.data.config import DEMO, DataConfig
from ...components.data.demo.write import MODALITIES, write_demo
from ...components.data.layouts import list_scenes
from ...components.data.prepare import prepare
from ...components.errors import UserError, unknown
from ...components.stored import digest, read_json, write_json
from ..console import progress, say
from ..files.folders import replacing
from ..files.ownership import check_replaceable
from ..settings.workspace import Workspace

_MAX_DEMO_SIDE = 512
_SETTINGS = "settings.json"


def settings_hash(config: DataConfig) -> str:
    """Hash the `data` section. The modalities' order counts: it says which half of a side-by-side file is which."""
    return digest([config.model_dump(mode="json", exclude_none=True), list(config.modalities)])


def has_only_shards(workspace: Workspace) -> bool:
    """Return whether the raw data is absent but its shards are here, as in a clone after `dvc pull`."""
    config = workspace.params.data
    made_with = workspace.shards / _SETTINGS
    folders = [workspace.home / Path(source.path).expanduser() for source in config.folders]
    if config.path == DEMO or all(folder.is_dir() for folder in folders):
        return False
    return made_with.is_file() and read_json(made_with) == {"hash": settings_hash(config)}


def run_prepare(workspace: Workspace) -> None:
    """Replace the workspace's shards, and print what each split holds."""
    config = workspace.params.data
    if has_only_shards(workspace):
        say("The raw data is not on this machine, so the shards that were made from it are kept")
        return
    check_replaceable(workspace.shards)
    if config.path == DEMO:
        _render_demo(config, workspace.state / DEMO)
    scenes = list_scenes(config, workspace.state if config.path == DEMO else workspace.home)
    with replacing(workspace.shards) as folder:
        show_progress = partial(progress, doing="Reading scenes", total=len(scenes))
        manifest = prepare(config, scenes, folder, show_progress, previous=workspace.shards)
        write_json(folder / _SETTINGS, {"hash": settings_hash(config)})
    for note in manifest.notes:
        say(note)
    for name, split in manifest.splits.items():
        say(f"{name}: " + (", ".join(f"{count} {group}" for group, count in split.groups.items()) or "no scenes"))


def _render_demo(config: DataConfig, folder: Path) -> None:
    for name in config.modalities:
        if name not in MODALITIES:
            raise UserError(f"data.modalities: the demo has an {unknown('modality', name, MODALITIES)}")
    if config.size == "native" or max(config.size) > _MAX_DEMO_SIDE:
        raise UserError(f"data.size: the demo is rendered at {_MAX_DEMO_SIDE} on a side at most")
    say(f"Rendering the demo's street scenes into {folder}")
    with replacing(folder, internal=True) as fresh:
        write_demo(fresh, config.size)
