"""The `sample` command: draws, reconstructions, interpolations and codes from a model with a latent vector."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import TypeVar

import numpy as np

from ...components.data.scenes import pictures_in
from ...components.errors import UserError
from ...components.hardware import DeviceChoice
from ...components.inference.sampler import Sampler
from ...components.modalities.files import write_picture
from ..console import progress, say

MAX_IMAGES = 100_000
T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    count: int = 16
    seed: int = 0
    images: Path | None = None
    given: Path | None = None
    between: int = 0
    plus: Path | None = None
    minus: Path | None = None
    strength: float = 1
    colour: bool = False


def _files(path: Path) -> list[Path]:
    if not (files := [path] if path.is_file() else list(pictures_in(path))):
        raise UserError(f"{path} is neither a picture nor a folder of them")
    return files


def _naming(path: Path | None, work: Callable[[], T]) -> T:
    try:
        return work()
    except UserError as error:
        raise UserError(f"{path}: {error}" if path else str(error)) from None


def _codes(sampler: Sampler, files: list[Path]) -> np.ndarray:
    return np.stack([_naming(file, partial(sampler.encode, file)) for file in progress(files, "Encoding")])


def _towards_next(codes: np.ndarray, number: int, between: int) -> np.ndarray:
    if number + 1 == len(codes):
        return codes[number:]
    return np.asarray(np.linspace(codes[number], codes[number + 1], between + 1, endpoint=False))


def run_sample(model: Path, out: Path, request: Request, device: DeviceChoice = "auto") -> None:
    sampler = Sampler.load(model, device)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is not empty; choose a new folder")
    if (request.plus is None) != (request.minus is None):
        raise UserError("an attribute is the difference of two folders, so give both --plus and --minus")
    if bool(sampler.condition) != bool(request.given):
        raise UserError(f"this model takes {sampler.condition or 'nothing'} as its condition, which --given names")
    files = _files(request.images) if request.images else []
    if (len(files) or request.count) * (1 + request.between) > MAX_IMAGES:
        raise UserError(f"this would make more than {MAX_IMAGES:,} images")

    codes = _codes(sampler, files) if files else sampler.noise(request.count, request.seed)
    if request.plus and request.minus:
        plus, minus = (_codes(sampler, _files(folder)).mean(0) for folder in (request.plus, request.minus))
        codes = codes + request.strength * (plus - minus)
    conditions = cycle(_files(request.given) if request.given else [None])
    frames = [
        (f"{number:05d}" + (f"-{step:03d}" if request.between else ""), code, condition)
        for number, condition in zip(range(len(codes)), conditions, strict=False)
        for step, code in enumerate(_towards_next(codes, number, request.between))
    ]
    for name, code, condition in progress(frames, "Decoding"):
        outputs = _naming(condition, partial(sampler.values, code, condition))
        for target, values in outputs.items():
            kind, folder = sampler.description.modalities[target], out / target if len(outputs) > 1 else out
            folder.mkdir(parents=True, exist_ok=True)
            suffix = ".png" if request.colour else kind.suffixes[0]
            write_picture(
                folder / (name + suffix), kind.to_view(values) if request.colour else kind.to_picture(values[0])
            )
    np.savez(out / "codes.npz", codes=codes, files=np.array(list(map(str, files)), str))
    say(f"Wrote {len(frames)} images, and their codes, into {out}")
