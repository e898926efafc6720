"""The folder layouts of data sets. Each one is recognised by the names of its folders and files."""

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
    """Return the first layout that fits a source's folder. A relative path starts at `base`, the workspace."""
    root = base / Path(source.path).expanduser()
    if not root.is_dir():
        raise UserError(f"the data folder {root} does not exist")
    layouts = (kind(root, source, base) for kind in (Cityscapes, Mapillary, Nyu, SideBySide, Folders))
    return next(layout for layout in layouts if layout.fits())


def list_scenes(config: DataConfig, base: Path) -> list[Scene]:
    """Return the scenes of every source. With several sources, each scene's name gets its source's prefix."""
    scenes = []
    for source in config.folders:
        found = layout_of(source, base).scenes(source.only or list(config.modalities))
        if len(config.folders) > 1:
            for scene in found:
                scene.name = f"{source.prefix}/{scene.name}"
        scenes += found
    return scenes
