"""The commands' wall times, as a user meets them.

python benchmarks/commands.py CAMVID WORK [PART...]
"""

import io
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Annotated, Any
from unittest import mock

import PIL.Image
import torch
import typer
from ruamel.yaml import YAML

from fewpair.components.data.scenes import pictures_in
from fewpair.components.hardware import cores
from fewpair.components.memory import reuse_freed_memory
from fewpair.components.stored import read_json
from fewpair.components.training.loop import Training
from fewpair.components.training.step import Step
from fewpair.pipelines.commands.init import run_init
from fewpair.pipelines.runs.context import RunContext
from fewpair.pipelines.runs.worker import run_worker
from fewpair.pipelines.settings.workspace import Workspace
from fewpair.pipelines.stages.prepare import run_prepare
from fewpair.pipelines.tracking.tracker import Tracker

SIDE = 128
MODALITIES = {"photo": {"kind": "image"}, "labels": {"kind": "labels", "ignore": 11}}
TO_LABELS, TO_PHOTOS = ["photo", "labels"], ["labels", "photo"]


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.monotonic()
        work()
        times.append(time.monotonic() - start)
    return median(times)


def fewpair(root: Path, *arguments: object, before: tuple[str, ...] = (), check: bool = True) -> None:
    command = [*before, sys.executable, "-m", "fewpair", *map(str, arguments)]
    subprocess.run(command, cwd=root, check=check, capture_output=True)


def workspace(root: Path, data: Path, run: dict[str, Any], **compute: Any) -> Workspace:
    """With one run, `main`, that has never been trained."""
    shutil.rmtree(root / ".fewpair" / "storage", ignore_errors=True)
    if not root.exists():
        run_init(root, None, None, None)
    section = {"path": str(data), "size": SIDE, "modalities": MODALITIES, "hold_out": 0}
    runs = {"main": {"modalities": TO_LABELS, **run}}
    YAML(typ="safe").dump({"data": section, "compute": compute, "runs": runs}, root / "params.yaml")
    return Workspace(root)


def prepared(camvid: Path, work: Path, run: dict[str, Any], **compute: Any) -> Workspace:
    if not (space := workspace(work / "ws", camvid, run, **compute)).shards.exists():
        run_prepare(space)
    return space


def answers(camvid: Path, work: Path) -> None:
    root = workspace(work / "ws", camvid, {"model": "tandem", "stepz": 5}).root
    print(f"--help: {seconds(lambda: fewpair(root, '--help')):.2f} s")
    print(f"An error in params.yaml: {seconds(lambda: fewpair(root, 'train', 'main', check=False)):.1f} s")


def _decode(path: Path) -> None:
    with PIL.Image.open(path) as image:
        labels = "labels" in path.parts
        image.resize((SIDE, SIDE), PIL.Image.Resampling.NEAREST if labels else PIL.Image.Resampling.BICUBIC)


def _decode_all(root: Path) -> None:
    with ProcessPoolExecutor(cores()) as pool:
        list(pool.map(_decode, pictures_in(root), chunksize=16))


def preparing(camvid: Path, work: Path) -> None:
    """Many copies of CamVid's training scenes, as they are and enlarged."""
    for copies, size, suffix in ((30, None, ""), (4, (1920, 1440), ".jpg"), (2, (1920, 1440), ".png")):
        raw = work / f"raw{copies}"
        for path in [] if raw.exists() else pictures_in(camvid / "train"):
            photo, content = path.parent.name == "photo", path.read_bytes()
            ending = suffix if photo and size else path.suffix
            if size:
                enlarged = PIL.Image.open(path).resize(size, 3 * photo)
                enlarged.save(buffer := io.BytesIO(), PIL.Image.registered_extensions()[ending], compress_level=1)
                content = buffer.getvalue()
            (folder := raw / path.parent.name).mkdir(parents=True, exist_ok=True)
            for copy in range(copies):
                (folder / f"{path.stem}-{copy}{ending}").write_bytes(content)
        root = workspace(work / "scratch", raw, {"model": "pix2pix"}).root
        shutil.rmtree(root / "data", ignore_errors=True)
        bare, ours = seconds(partial(_decode_all, raw), 1), seconds(partial(fewpair, root, "prepare"), 1)
        print(f"prepare, {copies} copies at {size}{suffix}: {ours:.1f} s, against {bare:.1f} s: {ours / bare:.2f}×")


def launch(camvid: Path, work: Path) -> None:
    """A run of ten steps prints each."""
    for model in ("pix2pix", "tandem"):
        root = prepared(camvid, work, {"model": model, "steps": 10, "validations": 1}).root
        shutil.rmtree(root / ".fewpair" / "mlflow", ignore_errors=True)
        start, command = time.monotonic(), [sys.executable, "-u", "-m", "fewpair", "train", "main"]
        with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
            (first,) = (time.monotonic() for line in process.stdout or () if line.startswith("main 1/10"))
        print(f"Launch to {model}'s first step, with a new MLflow database: {first - start:.1f} s")


def overhead(camvid: Path, work: Path) -> None:
    """Whole default runs, with MLflow in the training process. All that is not a step or its data counts."""
    runs: list[dict[str, Any]] = [
        {"model": "tandem", "pairs": 30},
        {"model": "pix2pix"},
        {"model": "pix2pix", "modalities": TO_PHOTOS},
    ]
    for run in runs:
        share, whole = _overhead(prepared(camvid, work, run))
        print(f"{run}: {share:.1%} of {whole:.0f} s is logging, validation and checkpoints")


def _overhead(space: Workspace) -> tuple[float, float]:
    training_run, tracked = (
        RunContext.of(space).plan("main", space.params.run("main")),
        Tracker.of(space).run("main", f"{time.time()}"),
    )
    real_load_steps, real_step, spent = Training.load_steps, Step.__call__, []

    def clocked(function: Callable[..., Any], *arguments: Any) -> Any:
        start, result = time.monotonic(), function(*arguments)
        spent.append(time.monotonic() - start)
        return result

    def load_steps(*arguments: Any) -> Iterator[Any]:
        return iter(partial(clocked, next, real_load_steps(*arguments), None), None)

    with (
        mock.patch.object(Training, "load_steps", load_steps),
        mock.patch.object(Step, "__call__", lambda *given: clocked(real_step, *given)),
    ):
        run_worker(training_run, torch.device("cpu"), lambda event: tracked.follow([event]))
    whole = training_run.record()["seconds"]
    return 1 - sum(spent) / whole, whole


def workers(camvid: Path, work: Path) -> None:
    """Each worker has one core and a batch of four."""
    rates = []
    for count in (1, 2):
        run = {"model": "hybrid", "steps": 150, "batch_size": 4 * count, "validations": 1, "val_scenes": 1}
        space = prepared(camvid, work, run, workers=count, device="cpu")
        fewpair(space.root, "train", "main", before=("taskset", "--cpu-list", f"0-{count - 1}"))
        rates.append(count / read_json(space.results / "main" / "run.json")["seconds"])
    print(f"Two workers take {rates[1] / rates[0]:.2f}× the scenes per second of one")


def translating(camvid: Path, work: Path) -> None:
    """From launch to exit. The speed of a model does not depend on how long it was trained."""
    root = prepared(camvid, work, {"model": "tandem", "steps": 2, "validations": 1, "val_scenes": 1}).root
    fewpair(root, "train", "main")
    for source in MODALITIES:
        folder = camvid / "test" / source
        arguments = "translate", "results/main/model", folder, "out", "--from", source
        spent = seconds(partial(fewpair, root, *arguments), 1)
        print(f"translate from {source}: {len(list(pictures_in(folder))) / spent:.1f} images per second")


PARTS = {part.__name__: part for part in (answers, preparing, launch, overhead, workers, translating)}


def main(camvid: Path, work: Path, parts: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    reuse_freed_memory()
    for name in parts or PARTS:
        PARTS[name](camvid.resolve(), work.resolve())


if __name__ == "__main__":
    typer.run(main)
