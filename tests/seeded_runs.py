"""Short seeded runs of every model. `python -m tests.seeded_runs` records those that are new or have a new version."""

import json
import tempfile
from pathlib import Path

import torch

from fewpair.components import versions
from fewpair.components.backbones.pretrained import non_frozen_tensors
from tests.support import shard, tiny_training, write_streets

RECORDED = Path(__file__).with_suffix(".json")
_AUGMENTED = {"zoom": (1, 1.5), "flip": True, "flip_vertical": True, "rotate": 20, "jitter": 0.2}
RUNS = {
    **{name: (name, {}) for name in versions.MODELS},
    "tandem without pairs": ("tandem", {"pairs": 0}),
    "tandem to depth": ("tandem", {"modalities": ["depth", "labels"]}),
    "hybrid with palette labels": ("hybrid", {"encoding": "palette", "augment": _AUGMENTED, "crop": 24}),
    "multimodal of three": ("multimodal", {"modalities": ["photo", "labels", "depth"], "optimiser": "sgd"}),
    "pix2pix keeping its best": ("pix2pix", {"select": None, "validations": 4, "lr": 0.05}),
    "tandem with backbones": ("tandem", {"backbones": True, "size": 16}),
}


def version_of(run):
    return [versions.LOOP, versions.MODELS[RUNS[run][0]]]


def train(shards, run):
    """Each step's loss terms, and the mean size of the saved weights. In float64, so that all CPUs agree."""
    model, settings = RUNS[run]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    try:
        training = tiny_training(shards, model, **{"pairs": 4, "select": "last", "validations": 1, **settings})
        training.validation.pictures = lambda _: {}
        results = {
            f"{report.step} {name}": value
            for report in training.run()
            for name, value in report.metrics.items()
            if name.startswith("loss/") and name != "loss/total"
        }
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(threads)
    saved = torch.cat(
        [tensor.flatten() for net in training.best.networks.values() for tensor in non_frozen_tensors(net).values()]
    )
    return results | {"saved weights": saved.abs().mean().item()}


def record():
    recorded = json.loads(RECORDED.read_text()) if RECORDED.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        shard(write_streets(Path(folder, "raw")), shards := Path(folder, "shards"))
        for run in RUNS:
            if recorded.get(run, {}).get("version") != version_of(run):
                results = {name: float(f"{value:.8g}") for name, value in train(shards, run).items()}
                recorded[run] = {"version": version_of(run), "results": results}
    lines = [f" {json.dumps(run)}: {json.dumps(recorded[run])}" for run in RUNS]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
