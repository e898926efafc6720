"""The `translate` command: a file or a folder tree through a saved model."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from ..components.data.scenes import match_key, pictures_in
from ..components.errors import UserError, listing
from ..components.hardware import DeviceChoice
from ..components.inference.translator import Translator
from ..components.modalities.files import PHOTO_SUFFIXES, TIFF, is_georeferenced, is_picture, write_picture
from .console import progress, say


@dataclass(frozen=True)
class Options:
    source: str | None = None
    target: str | None = None
    colour: bool = False
    whole: bool = False
    seed: int | None = None
    device: DeviceChoice = "auto"


def run_translate(model: Path, given: Path, out: Path, options: Options) -> None:
    translator = Translator.load(model, options.device)
    route = translator.route(options.source, options.target)
    suffixes = PHOTO_SUFFIXES if options.colour else translator.description.modalities[route.target].suffixes
    pairs, problems, tiled = _destinations(given, out, suffixes), [], 0
    for path, destination in progress(pairs.items(), "Translating"):
        try:
            picture = translator.picture(path, route, whole=options.whole, seed=options.seed, colour=options.colour)
        except UserError as error:
            problems.append(f"{path} {error}")
            continue
        tiled += not options.whole and translator.description.is_much_larger(picture.pixels.shape[:2])
        destination.parent.mkdir(parents=True, exist_ok=True)
        write_picture(destination, picture)
    say(f"Translated {len(pairs) - len(problems)} of {len(pairs)} from {route.source} to {route.target}, into {out}")
    if tiled:
        say(
            f"{tiled} were much larger than the training files, and went in tiles. To shrink them instead, use --whole."
        )
    if problems:
        raise UserError(f"these files were not translated:{listing(problems)}")


def _destinations(given: Path, out: Path, suffixes: tuple[str, ...]) -> dict[Path, Path]:
    """Where each input goes. No input is overwritten, and no two share an output."""

    def suffix_for(path: Path) -> str:
        return ".tif" if path.suffix.lower() in TIFF and is_georeferenced(path) else suffixes[0]

    if not given.exists():
        raise UserError(f"{given} does not exist")
    if given.is_dir():
        if out.resolve().is_relative_to(given.resolve()):
            raise UserError(f"{out} is within the input folder; choose an output folder outside it")
        pairs = {path: out / path.relative_to(given).with_suffix(suffix_for(path)) for path in pictures_in(given)}
        if not pairs:
            raise UserError(f"{given} holds no pictures")
    elif out.is_dir() or not is_picture(out):
        pairs = {given: out / given.with_suffix(suffix_for(given)).name}
    elif out.suffix.lower() in suffixes:
        pairs = {given: out}
    else:
        raise UserError(f"a {out.suffix} file would not hold this output exactly; use {' or '.join(suffixes)}")

    inputs = {(stat.st_dev, stat.st_ino) for path in pairs if path.exists() for stat in [path.stat()]}
    sharing = defaultdict(list)
    for path, destination in pairs.items():
        if destination.exists() and (destination.stat().st_dev, destination.stat().st_ino) in inputs:
            raise UserError(f"{destination} is an input, and would be overwritten; choose another output")
        sharing[match_key(str(destination))].append(str(path))
    if clashes := [" and ".join(paths) for paths in sharing.values() if len(paths) > 1]:
        raise UserError(f"these inputs would have the same output name; rename one of each:{listing(clashes)}")
    return pairs
