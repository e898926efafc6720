"""The `translate` command: a file or a folder tree through a saved model."""

from collections import defaultdict
from pathlib import Path

from ..components.data.scenes import match_key, pictures_in
from ..components.errors import UserError, listing
from ..components.hardware import DeviceChoice
from ..components.inference.translator import Translator
from ..components.modalities.files import PHOTO_SUFFIXES, is_picture, write_picture
from .console import progress, say


def run_translate(
    model: Path, given: Path, out: Path, source: str | None, target: str | None, colour: bool, device: DeviceChoice
) -> None:
    translator = Translator.load(model, device)
    route = translator.route(source, target)
    modality = translator.description.modalities[route.target]
    suffixes = PHOTO_SUFFIXES if colour else modality.suffixes
    pairs = _destinations(given, out, suffixes)
    problems = []
    for path, destination in progress(pairs.items(), "Translating"):
        try:
            values = translator.translate_values(path, route)
        except UserError as error:
            problems.append(f"{path} {error}")
            continue
        picture = modality.to_view(values) if colour else modality.to_picture(values[0])
        destination.parent.mkdir(parents=True, exist_ok=True)
        write_picture(destination, picture)
    say(f"Translated {len(pairs) - len(problems)} of {len(pairs)} from {route.source} to {route.target}, into {out}")
    if problems:
        raise UserError(f"these files were not translated:{listing(problems)}")


def _destinations(given: Path, out: Path, suffixes: tuple[str, ...]) -> dict[Path, Path]:
    """Where each input goes. No input is overwritten, and no two share an output."""
    if not given.exists():
        raise UserError(f"{given} does not exist")
    if given.is_dir():
        if out.resolve().is_relative_to(given.resolve()):
            raise UserError(f"{out} is within the input folder; choose an output folder outside it")
        pairs = {path: out / path.relative_to(given).with_suffix(suffixes[0]) for path in pictures_in(given)}
        if not pairs:
            raise UserError(f"{given} holds no pictures")
    elif out.is_dir() or not is_picture(out):
        pairs = {given: out / given.with_suffix(suffixes[0]).name}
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
