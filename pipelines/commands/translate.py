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

_WAYS = {
    False: "shrunk whole, each as one scene. For mosaics or surveys at the training files' scale, use --tiles",
    True: "tiled, at the training files' scale. For single scenes with more pixels, use --whole",
}
"""What is said of large inputs, by whether they went in tiles."""


@dataclass(frozen=True)
class Options:
    source: str | None = None
    target: str | None = None
    colour: bool = False
    whole: bool = False
    seed: int | None = None
    device: DeviceChoice = "auto"
    tiles: bool = False
    overwrite: bool = False


def run_translate(model: Path, given: Path, out: Path, options: Options) -> None:
    translator = Translator.load(model, options.device)
    route = translator.route(options.source, options.target)
    translator.check_options(route, options.whole, options.tiles, options.seed)
    suffixes = PHOTO_SUFFIXES if options.colour else translator.description.modalities[route.target].suffixes
    pairs, problems = _destinations(given, out, suffixes), []
    large: Counter[bool] = Counter()
    with Outputs(pairs.values(), [*pairs, *Translator.files(model)], options.overwrite) as outputs:
        for path, destination in progress(pairs.items(), "Translating"):
            try:
                image = read_picture(path)
                tiles = options.tiles or (not options.whole and translator.needs_tiles(image, route))
                picture = translator.picture(
                    image, route, whole=not tiles, tiles=tiles, seed=options.seed, colour=options.colour
                )
                with outputs.writing(destination) as fresh:
                    write_picture(fresh, picture)
            except UserError as error:
                problems.append(f"{path} {error}")
                continue
            if translator.description.is_much_larger(image.pixels.shape[:2]):
                large[tiles] += 1
    say(f"Translated {len(pairs) - len(problems)} of {len(pairs)} from {route.source} to {route.target}, into {out}")
    for tiles, count in large.items():
        say(f"Much larger than the training files: {count} {_WAYS[tiles]}.")
    if problems:
        raise UserError(f"these files were not translated:{listing(problems)}")


def _destinations(given: Path, out: Path, suffixes: tuple[str, ...]) -> dict[Path, Path]:
    """Where each input goes. No two share an output."""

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

    sharing = defaultdict(list)
    for path, destination in pairs.items():
        sharing[match_key(str(destination.parent.resolve() / destination.name))].append(str(path))
    if clashes := [" and ".join(paths) for paths in sharing.values() if len(paths) > 1]:
        raise UserError(f"these inputs would have the same output name; rename one of each:{listing(clashes)}")
    return pairs
