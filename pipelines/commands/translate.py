"""The `translate` command: a file or a folder tree through a saved model."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from ...components.data.scenes import match_key, pictures_in
from ...components.errors import UserError, listing
from ...components.hardware import DeviceChoice
from ...components.inference.translator import Translator
from ...components.modalities.files import (
    PHOTO_SUFFIXES,
    TIFF,
    is_georeferenced,
    is_picture,
    read_picture,
    write_picture,
)
from ..console import progress, say
from ..files.outputs import Outputs

_SHRUNK = "shrunk whole, each as one scene. For mosaics or surveys at the training files' scale, use --tiles"
_TILED = "tiled, at the training files' scale. For single scenes with more pixels, use --whole"


@dataclass(frozen=True)
class Options:
    """The command's options."""

    source: str | None = None
    target: str | None = None
    colour: bool = False
    whole: bool = False
    seed: int | None = None
    device: DeviceChoice = "auto"
    tiles: bool = False
    overwrite: bool = False


def run_translate(model: Path, given: Path, out: Path, options: Options) -> None:
    """Translate every input. Those that cannot be translated are listed in one error at the end."""
    translator = Translator.load(model, options.device)
    route = translator.route(options.source, options.target)
    translator.check_options(route, options.whole, options.tiles, options.seed)
    source, target = route.source, translator.description.modalities[route.target]
    destinations = _destinations(given, out, PHOTO_SUFFIXES if options.colour else target.suffixes)
    _check_distinct(destinations)

    problems = []
    large_inputs: Counter[str] = Counter()
    protected = [*destinations, *Translator.files(model)]
    with Outputs(destinations.values(), protected, options.overwrite) as outputs:
        for path, destination in progress(destinations.items(), "Translating"):
            try:
                image = read_picture(path)
                tiles = options.tiles or (not options.whole and translator.needs_tiles(image, route))
                picture = translator.picture(
                    image, route, whole=not tiles, tiles=tiles, seed=options.seed, colour=options.colour
                )
                with outputs.writing(destination) as temporary:
                    write_picture(temporary, picture)
            except UserError as error:
                problems.append(f"{path} {error}")
                continue
            if translator.description.is_much_larger(image.pixels.shape[:2]):
                large_inputs[_TILED if tiles else _SHRUNK] += 1

    total = len(destinations)
    say(f"Translated {total - len(problems)} of {total} from {source} to {route.target}, into {out}")
    for treatment, count in large_inputs.items():
        say(f"Much larger than the training files: {count} {treatment}.")
    if problems:
        raise UserError(f"these files were not translated:{listing(problems)}")


def _destinations(given: Path, out: Path, suffixes: tuple[str, ...]) -> dict[Path, Path]:
    """Map each input file to its output file. `suffixes` are the file types that can hold it, the default first."""

    def suffix_for(path: Path) -> str:
        is_geotiff = path.suffix.lower() in TIFF and is_georeferenced(path)
        return ".tif" if is_geotiff else suffixes[0]

    if not given.exists():
        raise UserError(f"{given} does not exist")
    if given.is_dir():
        if out.resolve().is_relative_to(given.resolve()):
            raise UserError(f"{out} is within the input folder; choose an output folder outside it")
        paths = list(pictures_in(given))
        if not paths:
            raise UserError(f"{given} holds no pictures")
        return {path: out / path.relative_to(given).with_suffix(suffix_for(path)) for path in paths}
    if out.is_dir() or not is_picture(out):
        return {given: out / given.with_suffix(suffix_for(given)).name}
    if out.suffix.lower() not in suffixes:
        raise UserError(f"a {out.suffix} file would not hold this output exactly; use {' or '.join(suffixes)}")
    return {given: out}


def _check_distinct(destinations: dict[Path, Path]) -> None:
    """Refuse inputs that would be written to the same file."""
    inputs_by_output = defaultdict(list)
    for path, destination in destinations.items():
        key = match_key(str(destination.parent.resolve() / destination.name))
        inputs_by_output[key].append(str(path))
    clashes = [" and ".join(paths) for paths in inputs_by_output.values() if len(paths) > 1]
    if clashes:
        raise UserError(f"these inputs would have the same output name; rename one of each:{listing(clashes)}")
