"""The `sample` command: samples, reconstructions, interpolations and codes from a model with a latent vector."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...components.data.scenes import pictures_in
from ...components.errors import UserError
from ...components.hardware import DeviceChoice
from ...components.inference.pictures import to_picture
from ...components.inference.sampler import Sampler
from ...components.modalities.files import write_picture
from ..console import progress, say

MAX_IMAGES = 100_000


@dataclass(frozen=True)
class Request:
    """The command's options."""

    count: int = 16
    seed: int = 0
    images: Path | None = None
    given: Path | None = None
    between: int = 0
    plus: Path | None = None
    minus: Path | None = None
    strength: float = 1
    colour: bool = False


class _Frame(NamedTuple):
    """One image to decode."""

    name: str
    code: np.ndarray
    condition: Path | None


def run_sample(model: Path, out: Path, request: Request, device: DeviceChoice = "auto") -> None:
    """Decode latent codes, from the prior or from images, into a new folder."""
    sampler = Sampler.load(model, device)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is not empty; choose a new folder")
    if (request.plus is None) != (request.minus is None):
        raise UserError("an attribute is the difference of two folders, so give both --plus and --minus")
    sampler.check_condition(request.given)
    files = _picture_files(request.images) if request.images else []
    code_count = len(files) if files else request.count
    if code_count * (1 + request.between) > MAX_IMAGES:
        raise UserError(f"this would make more than {MAX_IMAGES:,} images")

    codes = _encode(sampler, files) if files else sampler.noise(request.count, request.seed)
    if request.plus and request.minus:
        plus = _encode(sampler, _picture_files(request.plus)).mean(axis=0)
        minus = _encode(sampler, _picture_files(request.minus)).mean(axis=0)
        codes = codes + request.strength * (plus - minus)
    conditions = _picture_files(request.given) if request.given else []
    frames = list(_frames(codes, conditions, request.between))
    for frame in progress(frames, "Decoding"):
        _write_frame(sampler, frame, out, request.colour)
    np.savez(out / "codes.npz", codes=codes, files=np.array([str(file) for file in files], dtype=str))
    say(f"Wrote {len(frames)} images, and their codes, into {out}")


def _picture_files(path: Path) -> list[Path]:
    files = [path] if path.is_file() else list(pictures_in(path))
    if not files:
        raise UserError(f"{path} is neither a picture nor a folder of them")
    return files


@contextmanager
def _errors_naming(path: Path | None) -> Iterator[None]:
    """Put a file's name, if there is one, before the message of any user error."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}" if path else str(error)) from None


def _encode(sampler: Sampler, files: list[Path]) -> np.ndarray:
    """Return the files' latent codes (N, latent)."""
    codes = []
    for file in progress(files, "Encoding"):
        with _errors_naming(file):
            codes.append(sampler.encode(file))
    return np.stack(codes)


def _frames(codes: np.ndarray, conditions: list[Path], between: int) -> Iterator[_Frame]:
    """Yield each code, followed by `between` steps towards the next one. Codes take the conditions in turn."""
    for number, code in enumerate(codes):
        condition = conditions[number % len(conditions)] if conditions else None
        is_last = number + 1 == len(codes)
        steps = code[None] if is_last else np.linspace(code, codes[number + 1], between + 1, endpoint=False)
        for step, step_code in enumerate(steps):
            name = f"{number:05d}-{step:03d}" if between else f"{number:05d}"
            yield _Frame(name, step_code, condition)


def _write_frame(sampler: Sampler, frame: _Frame, out: Path, colour: bool) -> None:
    """Decode and write one frame. If the model generates several modalities, each has its own sub-folder."""
    with _errors_naming(frame.condition):
        predictions = sampler.predict(frame.code, frame.condition)
    for modality, prediction in predictions.items():
        folder = out / modality if len(predictions) > 1 else out
        folder.mkdir(parents=True, exist_ok=True)
        suffix = ".png" if colour else prediction.target.suffixes[0]
        write_picture(folder / (frame.name + suffix), to_picture(prediction, colour))
