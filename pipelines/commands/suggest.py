"""The `suggest` command: list the images that are most worth pairing next, and draw them on a contact sheet."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

import PIL.Image
import PIL.ImageDraw
import PIL.ImageOps

from ...components.data.selection import read_names, select
from ...components.data.store import Store
from ...components.errors import UserError, unknown
from ...components.evaluation.backbones import Backbones
from ...components.evaluation.coverage import suggest
from ...components.hardware import pick_device
from ..console import progress, say
from ..files.outputs import Outputs
from ..settings.workspace import Workspace

MAX_COUNT = 1000
_CELL, _CAPTION = 192, 16


def run_suggest(
    workspace: Workspace, count: int, run: str | None, modality: str | None, out: Path | None, overwrite: bool = False
) -> None:
    params = workspace.params
    config = params.run(run or next(iter(params.runs)))
    if (modality := modality or config.modalities[0]) not in config.modalities:
        raise UserError(f"--from: {unknown('modality', modality, config.modalities)}")
    if count > MAX_COUNT:
        raise UserError(f"--count may be {MAX_COUNT} at most")
    listed = out or workspace.results / "suggested.txt"
    sheet = listed.with_name(f"{listed.stem}.sheet.png")
    if _is_a_list_of_pairs(listed, workspace):
        raise UserError(f"{listed} is a run's list of pairs; name a new file with --out")
    outputs = Outputs([listed, sheet], [workspace.root / "params.yaml", *workspace.shards.glob("*")], overwrite)

    store = Store(workspace.pinned_shards, "train")
    paired = select(store.entries, config.modalities, "all", 0, "none").pairs
    if not (candidates := sorted({*store.having(modality)} - {*paired})):
        say("Every scene is paired already, so these are the best to use as `pairs`.")
        candidates, paired = paired, []
    # A scene that is stored as tiles goes by its middle one.
    tiles = (list(own) for _, own in groupby(candidates, lambda i: store.entries[i].scene))
    candidates = [own[len(own) // 2] for own in tiles]
    if count > len(candidates):
        raise UserError(f"--count is {count}, and there are {len(candidates)} '{modality}' images to choose from")
    backbones = Backbones(pick_device(params.compute.device))
    chosen = suggest(store, modality, candidates, paired, count, backbones, lambda parts: progress(parts, "Looking"))

    names = "\n".join(store.entries[scene].scene for scene in chosen)
    with outputs, outputs.writing(sheet) as fresh_sheet, outputs.writing(listed) as fresh_list:
        fresh_list.write_text(names + "\n", encoding="utf-8")
        _contact_sheet(store, modality, chosen).save(fresh_sheet)
    say(f"{names}\nWrote {listed} and {sheet}")


def _is_a_list_of_pairs(path: Path, workspace: Workspace) -> bool:
    """Whether a run trains on the scenes that this file names. It is then an input, even if `suggest` wrote it."""
    lists = [set(run.pairs) for run in workspace.params.runs.values() if isinstance(run.pairs, tuple)]
    with suppress(UserError):
        return path.is_file() and set(read_names(path)) in lists
    return False


def _contact_sheet(store: Store, modality: str, scenes: Sequence[int]) -> PIL.Image.Image:
    columns = math.ceil(math.sqrt(len(scenes)))
    pictures = (store.manifest.modalities[modality].draw(store.stack([scene], modality))[0] for scene in scenes)
    cells = [PIL.ImageOps.contain(PIL.Image.fromarray(p.permute(1, 2, 0).numpy()), (_CELL, _CELL)) for p in pictures]
    width, height = _CELL + 4, cells[0].height + _CAPTION
    sheet = PIL.Image.new("RGB", (columns * width, math.ceil(len(cells) / columns) * height), "white")
    for number, (scene, cell) in enumerate(zip(scenes, cells, strict=True)):
        left, top = number % columns * width, number // columns * height
        sheet.paste(cell, (left, top))
        caption = f"{number + 1}. {store.entries[scene].scene[-28:]}"
        PIL.ImageDraw.Draw(sheet).text((left, top + cell.height + 1), caption, fill="black")
    return sheet
