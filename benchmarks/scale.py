"""How `prepare`'s time, with its hold-out, and training's memory grow with the number of scenes.

python benchmarks/scale.py WORK
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import PIL.Image
import torch
import typer
from tables import table
from trials import CPU

from fewpair.components.data.config import DataConfig
from fewpair.components.data.layouts import list_scenes
from fewpair.components.data.prepare import prepare
from fewpair.components.models.table import MODELS, resolve
from fewpair.components.training.loop import Training
from fewpair.components.training.setup import build_model

COUNTS, SIDE, BUDGET = (10_000, 100_000), 64, 128 * 2**20
WARM_UP = 10
"""Steps until the optimisers and the allocator have what they need."""
MODALITIES = {"photo": {"kind": "image"}, "labels": {"kind": "labels"}}


def write(root: Path, count: int) -> None:
    """Scenes that all differ, in folders of a hundred. The label maps are hard links to the first hundred."""
    rng = np.random.default_rng(0)
    for index in range(count):
        for name, shape, levels in (("photo", (8, 8, 3), 256), ("labels", (8, 8), 5)):
            path = root / name / str(index // 100) / f"{index % 100}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            if index < 100 or name == "photo":
                PIL.Image.fromarray(rng.integers(0, levels, shape, np.uint8)).resize((SIDE, SIDE), 0).save(path)
            else:
                path.hardlink_to(root / name / "0" / path.name)


def _peak_megabytes() -> float:
    """This process's own peak. `ru_maxrss` would start at that of its parent, which ran `prepare`."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def memory(shards: Path, count: int) -> dict[str, float]:
    """In megabytes: after the first steps, and at the most while the loader goes through every scene."""
    torch.set_num_threads(1)
    config = resolve({"model": "pix2pix", "modalities": list(MODALITIES), "batch_size": 16})
    training = Training(build_model(MODELS[config.model], config, shards), shards, CPU, cache_bytes=BUDGET)
    peaks = []
    for step, step_data in enumerate(training.load_steps(0, count // config.batch_size)):
        if step < WARM_UP or step % 500 == 0:
            training.step(step_data)
        peaks.append(_peak_megabytes())
    return {"first": peaks[WARM_UP], "growth": peaks[-1] - peaks[WARM_UP]}


def main(work: Path) -> None:
    rows = {}
    for count in COUNTS:
        write(raw := work / f"raw{count}", count)
        start = time.monotonic()
        config = DataConfig.model_validate({"path": str(raw), "size": SIDE, "modalities": MODALITIES})
        (shards := work / f"shards{count}").mkdir()
        prepare(config, list_scenes(config, Path()), shards)
        seconds = time.monotonic() - start
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            rows[f"{count:,}"] = {"seconds": seconds} | fresh.submit(memory, shards, count).result()
    table(
        "Scenes", {"`prepare`, s": "seconds", "MB after ten steps": "first", "MB more after an epoch": "growth"}, rows
    )


if __name__ == "__main__":
    typer.run(main)
