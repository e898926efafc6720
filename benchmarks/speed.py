"""The time of a training step through the real loop and loader, against the plain path. It needs no Ray or data.

python benchmarks/speed.py [MODEL...] [--batch 8] [--preset small --size 64]
"""

import gc
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import PIL.Image
import torch
import typer
from plain import make_plain
from tables import table
from torch.utils.flop_counter import FlopCounterMode

from fewpair.components.data.config import DataConfig
from fewpair.components.data.demo.render import render
from fewpair.components.data.layouts import list_scenes
from fewpair.components.data.loader import StepData
from fewpair.components.data.prepare import prepare
from fewpair.components.hardware import pick_device
from fewpair.components.models.table import MODELS, resolve
from fewpair.components.training.capture import to_device
from fewpair.components.training.loop import Training
from fewpair.components.training.setup import build_model

SCENES, STEPS, MOST_TIMED = 16, 60_000, 3000
ROUND = 3
"""Some models take turns over this many steps."""
HEADLINE = ("pix2pix", "cyclegan", "hybrid", "tandem", "multimodal")
MODALITIES = {"photo": {"kind": "image"}, "labels": {"kind": "labels"}}
COLUMNS = {
    "Plain, ms": "plain/ms",
    "Default, ms": "fast/ms",
    "Ratio": "ratio",
    "Waiting, %": "fast/waiting",
    "GFLOP": "gflop",
    "GFLOP/s": "rate",
}
DEVICE = pick_device()
ON_GPU = DEVICE.type == "cuda"


def now() -> float:
    """Once the device has caught up."""
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def peak(dtype: torch.dtype) -> float:
    """GFLOP/s in large matrix products."""
    side = 8192 if ON_GPU else 2048
    matrix, times = torch.randn(side, side, dtype=dtype, device=DEVICE), []
    for _ in range(8):
        start = now()
        matrix @ matrix
        times.append(now() - start)
    return 2 * side**3 / min(times) / 1e9


def streets(folder: Path, size: int) -> Path:
    for index in range(SCENES):
        for name, pixels in zip(MODALITIES, render((0, index), (size, size)), strict=False):
            (folder / name).mkdir(exist_ok=True)
            PIL.Image.fromarray(pixels).save(folder / name / f"{index}.png")
    settings: dict[str, Any] = {"path": str(folder), "size": size, "modalities": MODALITIES, "hold_out": 0}
    scenes = list_scenes(config := DataConfig(**settings), Path())
    (folder / "shards").mkdir()
    prepare(config, scenes, folder / "shards")
    return folder / "shards"


def timed(training: Training, seconds: float) -> dict[str, float]:
    """Steps from the middle of a run, once each scene has been decoded and its backbone features are cached."""
    real = training.load_steps
    result: dict[str, float] = {}

    def load_steps(start: int, stop: int) -> Iterator[StepData]:
        source, steps, waited = real(start, stop), 0, 0.0
        yield from islice(source, 6 * ROUND if ON_GPU else ROUND)
        begun = now()
        while steps < MOST_TIMED and (steps % ROUND or time.perf_counter() < begun + seconds):
            asked = time.perf_counter()
            step_data = next(source)
            waited, steps = waited + time.perf_counter() - asked, steps + 1
            yield step_data
        spent = now() - begun
        result.update(ms=1000 * spent / steps, waiting=100 * waited / spent)

    training.progress.step = STEPS // 2
    for _ in real(STEPS // 2, STEPS // 2 + 2 * SCENES // training.model.config.batch_size + 2):
        pass
    training.load_steps = load_steps  # type: ignore[method-assign]
    for _ in training.run():
        pass
    return result | ({"gb": torch.cuda.max_memory_reserved() / 2**30} if ON_GPU else {})


def gflop(training: Training) -> float:
    """In a step's convolutions and matrix products."""
    load_steps = list(training.load_steps(STEPS // 2, STEPS // 2 + ROUND))
    with FlopCounterMode(display=False) as counter:
        for step_data in load_steps:
            training.step(to_device(step_data, DEVICE))
    return counter.get_total_flops() / ROUND / 1e9


def main(
    models: Annotated[list[str] | None, typer.Argument(help="Names, or `all`.")] = None,
    preset: Annotated[str, typer.Option(help="tandem takes `large` for `paper`.")] = "paper",
    batch: int | None = None,
    size: int = 256,
    seconds: float = 5,
    precision: str = "auto",
    plain: bool = True,
    backbones: Annotated[bool, typer.Option(help="Without them, no pretrained weights are needed.")] = True,
) -> None:
    def training_of(name: str) -> Training:
        gc.collect()
        if ON_GPU:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        model = MODELS[name]
        settings = {"model": name, "preset": preset if preset in model.presets else "large", "precision": precision}
        changes = {"size": size, "steps": STEPS, "pairs": SCENES // 2} | ({"batch_size": batch} if batch else {})
        changes |= {"backbones": False} if not backbones and "backbones" in model.schema.model_fields else {}
        config = resolve({**settings, **changes, "modalities": ["labels", "photo"][-model.schema.modality_count :]})
        return Training(build_model(model, config, shards), shards, DEVICE)

    hardware = torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads"
    print(f"{hardware}: {peak(torch.float32):,.0f} GFLOP/s in float32, {peak(torch.bfloat16):,.0f} in bf16")
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        shards = streets(Path(folder), size)
        for name in MODELS if models == ["all"] else models or HEADLINE:
            row: dict[str, Any] = {"fast": timed(training_of(name), seconds), "gflop": gflop(training_of(name))}
            if plain:
                row["plain"] = timed(make_plain(training_of(name)), seconds)
                row["ratio"] = row["plain"]["ms"] / row["fast"]["ms"]
            rows[f"`{name}`"] = row | {"rate": 1000 * row["gflop"] / row["fast"]["ms"]}
    table("Model", COLUMNS | ({"Plain, GB": "plain/gb", "Default, GB": "fast/gb"} if ON_GPU else {}), rows)


if __name__ == "__main__":
    typer.run(main)
