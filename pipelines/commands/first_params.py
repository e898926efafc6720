"""Write a new workspace's `params.yaml` from a look at its data. What is written has passed the settings check."""

import json
import tempfile
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from ruamel.yaml import YAML

from ...components.data.config import DEMO, DataConfig, Source
from ...components.data.layouts import layout_of, list_scenes
from ...components.data.layouts.folders import unmatched_hint
from ...components.data.prepare import prepare
from ...components.data.scenes import Scene
from ...components.data.selection import Pairs, read_names, select
from ...components.data.shards import Entry, read_index
from ...components.data.survey import survey
from ...components.errors import UserError
from ...components.settings import parse
from ..console import progress, say, warn
from ..settings.params import Params
from ..settings.workspace import TEMPLATES

_OWN_SPLITS = "put the pairs to score on in val/ and test/ folders beside train/"


def params_for(folder: Path, data: Path, ignore: str | None, pairs: str | None) -> str:
    layout = layout_of(Source(path=str(data)), folder)
    guesses, native, scenes = survey(layout)
    say(f"{data} is read as {layout.title}")
    labels = [guess for guess in guesses.values() if guess["kind"] == "labels"]
    if ignore and not labels:
        raise UserError("--ignore applies to label maps, and the data seems to have none")
    for guess in labels if ignore else ():
        guess["ignore"] = int(ignore) if ignore and ignore.removeprefix("-").isdecimal() else ignore
    for name, guess in guesses.items():
        say(f"{name}: {sum(name in scene.files for scene in scenes)} files, taken for {guess['kind']}")

    # macOS spells a folder's ö as o and a combining mark, which is no letter.
    modalities = {unicodedata.normalize("NFC", name): guess for name, guess in guesses.items()}
    config = parse(DataConfig, {"path": str(data), "modalities": modalities}, "data")
    if modalities.keys() != guesses.keys():
        scenes = list_scenes(config, folder)
    spatial = [name for name, guess in modalities.items() if guess["kind"] != "vector"]
    both = list(modalities)[:2]
    training = [scene for scene in scenes if scene.split == "train"]
    paired = _count_having(training, both)
    say(unmatched_hint(scenes) or f"{paired} training scenes have both {both[0]} and {both[1]}")
    if not spatial:
        raise UserError("every modality of the data is a vector; one must be made of pictures")
    if native:
        say(
            "The images are large, so they are kept at their own resolution, as tiles. To shrink them, set `data.size`."
        )
    else:
        say("The models will work at 128×128, which suits a CPU. For more detail, raise `data.size`.")

    chosen = _read_pairs(pairs)
    asked = _count_asked(chosen, training, both)
    holds_out = not {"val", "test"} <= {scene.split for scene in scenes}
    takes_all = chosen != "all" and 0 < asked == paired
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["yaml"] = _yaml
    text = environment.from_string((TEMPLATES / "params.yaml.jinja").read_text(encoding="utf-8")).render(
        path=_written(data, folder),
        modalities=modalities,
        spatial=spatial,
        native=native,
        no_hold_out=holds_out and takes_all,
        both=both,
        paired=paired,
        complete=asked and paired == _count_having(training, spatial),
        pairs=_written(Path(str(pairs)).resolve(), folder) if isinstance(chosen, tuple) else chosen,
    )
    params = Params.parse(YAML(typ="safe", pure=True).load(text), folder)
    if holds_out and takes_all:
        warn(
            f"All {paired} pairs are to train, so `data.hold_out` is 0 and none is held out to score the models. "
            f"For scores, {_OWN_SPLITS}, or use `pairs: all` and remove `hold_out`."
        )
    elif holds_out and asked and chosen != "all":
        _check_after_hold_out(params.data, folder, chosen, both)
    return text


def _count_having(scenes: Sequence[Scene], modalities: Sequence[str]) -> int:
    return sum(all(name in scene.files for name in modalities) for scene in scenes)


def _read_pairs(pairs: str | None) -> Pairs:
    if not pairs or pairs == "all":
        return "all"
    return int(pairs) if pairs.isdecimal() else read_names(Path(pairs))


def _count_asked(pairs: Pairs, training: Sequence[Scene], modalities: Sequence[str]) -> int:
    """How many pairs a run would take if none were held out. A count or a name that the data lacks is refused."""
    entries = [Entry(scene.name, "", dict.fromkeys(scene.files, (0, 0, 0))) for scene in training]
    return select(entries, modalities, pairs, 0, "none").pair_count


def _check_after_hold_out(config: DataConfig, folder: Path, pairs: Pairs, modalities: Sequence[str]) -> None:
    """Only `prepare` knows which scenes it holds out, so it is run into a scratch folder."""
    scenes = list_scenes(config, folder)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            prepare(config, scenes, Path(scratch), lambda reads: progress(reads, "Checking the pairs", len(scenes)))
        except UserError as error:  # Most of these are mended in params.yaml, so the user needs that file.
            warn(f"--pairs could not be checked, and `fewpair prepare` will stop until this is mended: {error}")
            return
        entries = read_index(Path(scratch), "train")
    try:
        select(entries, modalities, pairs, 0, "none")
    except UserError as error:
        raise UserError(
            "some pairs are held out for validation and test, so --pairs asks for more than can train. "
            f"Ask only for those that are left, leave --pairs out, or {_OWN_SPLITS}.\n{error}"
        ) from None


def _written(path: Path, folder: Path) -> str:
    """Relative if it is in the workspace, and never to be taken for a keyword, a number or a home folder."""
    text = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
    return f"./{text}" if text in (DEMO, "all") or text.isdecimal() or text.startswith("~") else text


def _yaml(value: Any) -> str:
    """A value in YAML's one-line style. Text is quoted unless it is a plain word."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    plain = isinstance(value, str) and value.isidentifier() and value.lower() not in ("true", "false", "null")
    return value if plain else json.dumps(value, ensure_ascii=False)
