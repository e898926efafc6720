"""Fill in a new workspace's `params.yaml` from a survey of its data. The result has passed the settings check."""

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
    """Return the text of `params.yaml` for a workspace in `folder`, and print what was found in `data`."""
    modalities, native, scenes = _survey(folder, data, ignore)
    spatial = [name for name, settings in modalities.items() if settings["kind"] != "vector"]
    first_two = list(modalities)[:2]
    training = [scene for scene in scenes if scene.split == "train"]
    paired = _count_having(training, first_two)
    say(unmatched_hint(scenes) or f"{paired} training scenes have both {first_two[0]} and {first_two[1]}")
    if not spatial:
        raise UserError("every modality of the data is a vector; one must be made of images")
    if native:
        say(
            "The images are large, so they are kept at their own resolution, as tiles. To shrink them, set `data.size`."
        )
    else:
        say("The models will work at 128×128, which suits a CPU. For more detail, raise `data.size`.")

    chosen = _read_pairs(pairs)
    asked = _count_asked(chosen, training, first_two)
    lacks_splits = not {"val", "test"} <= {scene.split for scene in scenes}
    names_pairs = chosen != "all" and asked > 0
    no_hold_out = lacks_splits and names_pairs and asked == paired
    text = _render(
        path=_path_setting(data, folder),
        modalities=modalities,
        spatial=spatial,
        native=native,
        no_hold_out=no_hold_out,
        both=first_two,
        paired=paired,
        complete=asked > 0 and paired == _count_having(training, spatial),
        pairs=_path_setting(Path(str(pairs)).resolve(), folder) if isinstance(chosen, tuple) else chosen,
    )
    params = Params.parse(YAML(typ="safe", pure=True).load(text), folder)
    if no_hold_out:
        warn(
            f"All {paired} pairs are to train, so `data.hold_out` is 0 and none is held out to score the models. "
            f"For scores, {_OWN_SPLITS}, or use `pairs: all` and remove `hold_out`."
        )
    elif lacks_splits and names_pairs:
        _check_after_hold_out(params.data, folder, chosen, first_two)
    return text


def _survey(folder: Path, data: Path, ignore: str | None) -> tuple[dict[str, dict[str, Any]], bool, Sequence[Scene]]:
    """Return each modality's inferred settings, whether to keep the images' native size, and the scenes."""
    layout = layout_of(Source(path=str(data)), folder)
    inferred, native, scenes = survey(layout)
    say(f"{data} is read as {layout.title}")
    if ignore:
        label_maps = [settings for settings in inferred.values() if settings["kind"] == "labels"]
        if not label_maps:
            raise UserError("--ignore applies to label maps, and the data seems to have none")
        for settings in label_maps:
            settings["ignore"] = int(ignore) if ignore.removeprefix("-").isdecimal() else ignore
    for name, settings in inferred.items():
        say(f"{name}: {_count_having(scenes, [name])} files, taken for {settings['kind']}")

    # macOS spells a folder's ö as o and a combining mark, which is not a letter.
    modalities = {unicodedata.normalize("NFC", name): settings for name, settings in inferred.items()}
    config = parse(DataConfig, {"path": str(data), "modalities": modalities}, "data")
    if modalities.keys() != inferred.keys():
        scenes = list_scenes(config, folder)
    return modalities, native, scenes


def _render(**values: Any) -> str:
    environment = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined)
    environment.filters["yaml"] = _yaml
    return environment.from_string((TEMPLATES / "params.yaml.jinja").read_text(encoding="utf-8")).render(**values)


def _count_having(scenes: Sequence[Scene], modalities: Sequence[str]) -> int:
    return sum(all(name in scene.files for name in modalities) for scene in scenes)


def _read_pairs(pairs: str | None) -> Pairs:
    """Parse `--pairs`: `all`, a count, or a file of scene names."""
    if not pairs or pairs == "all":
        return "all"
    return int(pairs) if pairs.isdecimal() else read_names(Path(pairs))


def _count_asked(pairs: Pairs, training: Sequence[Scene], modalities: Sequence[str]) -> int:
    """Count the pairs that a run would take if none were held out. Refuse a count or name that the data lacks."""
    entries = [Entry(scene.name, "", dict.fromkeys(scene.files, (0, 0, 0))) for scene in training]
    return select(entries, modalities, pairs, 0, "none").pair_count


def _check_after_hold_out(config: DataConfig, folder: Path, pairs: Pairs, modalities: Sequence[str]) -> None:
    """Raise `UserError` if the pairs that were asked for cannot all train once some are held out.

    Only `prepare` knows which scenes it holds out, so it is run into a scratch folder.
    """
    scenes = list_scenes(config, folder)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            prepare(config, scenes, Path(scratch), lambda reads: progress(reads, "Checking the pairs", len(scenes)))
        except UserError as error:  # Most of these are fixed in params.yaml, so the user needs that file.
            warn(f"--pairs could not be checked, and `fewpair prepare` will stop until this is fixed: {error}")
            return
        entries = read_index(Path(scratch), "train")
    try:
        select(entries, modalities, pairs, 0, "none")
    except UserError as error:
        raise UserError(
            "some pairs are held out for validation and test, so --pairs asks for more than can train. "
            f"Ask only for those that are left, leave --pairs out, or {_OWN_SPLITS}.\n{error}"
        ) from None


def _path_setting(path: Path, folder: Path) -> str:
    """Return a path as `params.yaml` should give it: relative if it is in the workspace.

    It starts with `./` if it could be mistaken for a keyword, a number or a home folder.
    """
    text = str(path.relative_to(folder) if path.is_relative_to(folder) else path)
    return f"./{text}" if text in (DEMO, "all") or text.isdecimal() or text.startswith("~") else text


def _yaml(value: Any) -> str:
    """Format a value in YAML's one-line style. Text is quoted unless it is a plain word."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    plain = isinstance(value, str) and value.isidentifier() and value.lower() not in ("true", "false", "null")
    return value if plain else json.dumps(value, ensure_ascii=False)
