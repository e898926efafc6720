"""The ways in which data sets lie on disk. Each layout knows itself by its folders' and files' names."""

from pathlib import Path

from ...errors import UserError
from ..config import DataConfig, Source
from ..scenes import Scene
from .base import Layout
from .cityscapes import Cityscapes
from .folders import Folders
from .mapillary import Mapillary
from .nyu import Nyu
from .side_by_side import SideBySide


def layout_of(source: Source, base: Path) -> Layout:
    """A relative path is taken from `base`, the workspace."""
    root = base / Path(source.path).expanduser()
    if not root.is_dir():
        raise UserError(f"the data folder {root} does not exist")
    layouts = (kind(root, source, base) for kind in (Cityscapes, Mapillary, Nyu, SideBySide, Folders))
    return next(layout for layout in layouts if layout.fits())


def list_scenes(config: DataConfig, base: Path) -> list[Scene]:
    """The scenes of every source."""
    scenes = []
    for source in config.folders:
        found = layout_of(source, base).scenes(source.only or list(config.modalities))
        for scene in found if len(config.folders) > 1 else ():
            scene.name = f"{source.prefix}/{scene.name}"
        scenes += found
    return scenes
