"""Every model's `small` preset on CamVid at 64×64, before and after training.

python benchmarks/all_models.py CAMVID WORK [MODEL...]
"""

from pathlib import Path
from typing import Annotated, Any

import typer
from tables import cell, table
from trials import Result, Trial, constant_predictor, run, sharded

from fewpair.components.models.table import MODELS

MODALITIES = {"photo": {"kind": "image"}, "labels": {"kind": "labels", "ignore": 11}}
TO_PHOTOS = ("pix2pixhd", "stackgan", "stackgan_pp")
FEW_PAIRS = ("tandem", "hybrid", "triangle_gan")
COLUMNS = {"mIoU": "miou", "Photo L1": "l1", "KID": "kid", "Judge's mIoU": "judge_miou", "Agreement": "agreement"}


def figures(result: Result) -> dict[str, Any]:
    """A sampler's KID goes before that of reconstructions."""
    routes = sorted((name for name in result if "_to_" in name), key=lambda name: name.startswith("noise"))
    return {key: value for route in routes for key, value in result[route].items()}


def main(camvid: Path, work: Path, models: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    shards = sharded(work / "camvid64", {"path": str(camvid), "size": 64, "modalities": MODALITIES})
    trials = []
    for name in (names := models or list(MODELS)):
        modalities = ["labels", "photo"] if name in TO_PHOTOS else [*MODALITIES][: MODELS[name].schema.modality_count]
        settings = {"model": name, "modalities": modalities, "validations": 1, "select": "last"}
        trial = Trial(name, shards, settings | ({"pairs": 30} if name in FEW_PAIRS else {}), metrics=["kid"])
        trials += [trial, trial._replace(name=f"{name}_untrained", seconds=0)]
    results = run(trials)

    rows = {"constant prediction": constant_predictor(shards, "labels") | constant_predictor(shards, "photo")}
    for name, trained, untrained in zip(names, results[::2], results[1::2], strict=True):
        before, after = figures(untrained), figures(trained)
        changes = {key: f"{cell(before[key])} → {cell(after[key])}" for key in COLUMNS.values() if key in after}
        rows[f"`{name}`"] = changes | {"seconds": trained["seconds"]}
    table("Model", {"Core-seconds": "seconds"} | COLUMNS, rows)


if __name__ == "__main__":
    typer.run(main)
