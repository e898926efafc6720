"""The `suggest` command: list the images that are most worth pairing next, and draw them on a contact sheet."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

import PIL.Image
import PIL.ImageDraw
import PIL.ImageOps

from ...components.backbones.evaluation import Backbones
from ...components.data.selection import read_names, select
from ...components.data.store import Store
from ...components.errors import UserError, unknown
from ...components.evaluation.coverage import suggest
from ...components.hardware import pick_device
from ..console import progress, say
from ..files.outputs import Outputs
from ..settings.workspace import Workspace

MAX_COUNT = 1000
_THUMBNAIL_SIDE = 192
_CAPTION_HEIGHT = 16
_CAPTION_CHARACTERS = 28
_GAP = 4


def run_suggest(
    workspace: Workspace, count: int, run: str | None, modality: str | None, out: Path | None, overwrite: bool = False
) -> None:
    """Write the names of `count` images of a run's `modality`, and a contact sheet beside that list."""
    params = workspace.params
    config = params.run(run or next(iter(params.runs)))
    modality = modality or config.modalities[0]
    if modality not in config.modalities:
        raise UserError(f"--from: {unknown('modality', modality, config.modalities)}")
    if count > MAX_COUNT:
        raise UserError(f"--count may be {MAX_COUNT} at most")
    list_path = out or workspace.results / "suggested.txt"
    sheet_path = list_path.with_name(f"{list_path.stem}.sheet.png")
    if _is_a_list_of_pairs(list_path, workspace):
        raise UserError(f"{list_path} is a run's list of pairs; name a new file with --out")
    outputs = Outputs([list_path, sheet_path], [workspace.root / "params.yaml", *workspace.shards.glob("*")], overwrite)

    store = Store(workspace.pinned_shards, "train")
    paired = select(store.entries, config.modalities, "all", 0, "none").pairs
    candidates = sorted(set(store.having(modality)) - set(paired))
    if not candidates:
        say("Every scene is paired already, so these are the best to use as `pairs`.")
        candidates, paired = paired, []
    candidates = _middle_tiles(store, candidates)
    if count > len(candidates):
        raise UserError(f"--count is {count}, and there are {len(candidates)} '{modality}' images to choose from")
    backbones = Backbones(pick_device(params.compute.device))
    show_progress = partial(progress, doing="Extracting features")
    chosen = suggest(store, modality, candidates, paired, count, backbones, show_progress)

    names = "\n".join(store.entries[position].scene for position in chosen)
    with outputs, outputs.writing(sheet_path) as fresh_sheet, outputs.writing(list_path) as fresh_list:
        fresh_list.write_text(names + "\n", encoding="utf-8")
        _contact_sheet(store, modality, chosen).save(fresh_sheet)
    say(f"{names}\nWrote {list_path} and {sheet_path}")


def _middle_tiles(store: Store, positions: Sequence[int]) -> list[int]:
    """Keep one sample of each scene: the middle one, if the scene is stored as tiles."""
    by_scene = (list(tiles) for _, tiles in groupby(positions, lambda position: store.entries[position].scene))
    return [tiles[len(tiles) // 2] for tiles in by_scene]


def _is_a_list_of_pairs(path: Path, workspace: Workspace) -> bool:
    """Return whether a run trains on the scenes that this file names. If so it is an input, whoever wrote it."""
    lists = [set(run.pairs) for run in workspace.params.runs.values() if isinstance(run.pairs, tuple)]
    with suppress(UserError):
        return path.is_file() and set(read_names(path)) in lists
    return False


def _contact_sheet(store: Store, modality: str, positions: Sequence[int]) -> PIL.Image.Image:
    """Return a grid of numbered thumbnails, each with the end of its scene's name."""
    thumbnails = [_thumbnail(store, modality, position) for position in positions]
    columns = math.ceil(math.sqrt(len(positions)))
    rows = math.ceil(len(positions) / columns)
    cell_width = _THUMBNAIL_SIDE + _GAP
    cell_height = thumbnails[0].height + _CAPTION_HEIGHT
    sheet = PIL.Image.new("RGB", (columns * cell_width, rows * cell_height), "white")
    for index, (position, thumbnail) in enumerate(zip(positions, thumbnails, strict=True)):
        row, column = divmod(index, columns)
        left = column * cell_width
        top = row * cell_height
        sheet.paste(thumbnail, (left, top))
        caption = f"{index + 1}. {store.entries[position].scene[-_CAPTION_CHARACTERS:]}"
        PIL.ImageDraw.Draw(sheet).text((left, top + thumbnail.height + 1), caption, fill="black")
    return sheet


def _thumbnail(store: Store, modality: str, position: int) -> PIL.Image.Image:
    rgb = store.manifest.modalities[modality].draw(store.stack([position], modality))[0]  # (3, H, W)
    image = PIL.Image.fromarray(rgb.permute(1, 2, 0).numpy())
    return PIL.ImageOps.contain(image, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
