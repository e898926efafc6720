"""The chapter's NYUDv2 table, and a modern recipe in the same time.

python benchmarks/multimodal.py NYUV2 WORK
"""

from pathlib import Path
from typing import Any

import typer
from tables import table
from trials import Result, Trial, constant_predictor, run, sharded

CLASSES = "bed books ceiling chair floor furniture objects picture sofa table tv wall window"
MODALITIES = {
    "photo": {"kind": "image"},
    "labels": {"kind": "labels", "ignore": 0, "classes": dict(enumerate(CLASSES.split(), 1))},
    "depth": {"kind": "depth", "scale": 0.001},
}
FEW = {"pairs": 200, "steps": 1500}
SGD = {"optimiser": "sgd", "lr": 0.02, "weight_decay": 5e-4, "ema": 0, "lambdas": {"depth": 3}}
"""The chapter's optimiser, at a rate for a short run."""
ROUTES = {"labels": ("photo", "depth"), "depth": ("photo", "labels")}
"""The sources of each target that is scored."""
DEPTH = ("rel", "log10", "rms", "delta1", "delta2", "delta3")


def main(nyuv2: Path, work: Path) -> None:
    shards = sharded(work / "nyuv2", {"path": str(nyuv2), "size": 96, "modalities": MODALITIES})
    routes = [f"{source}_to_{target}" for target, sources in ROUTES.items() for source in sources]

    def trial(name: str, model: str, *targets: str, **own: Any) -> Trial:
        usual = {"unpaired": "none", "steps": 2500, "validations": 4}
        settings = {"model": model, "modalities": ["photo", *(targets or ROUTES)], **usual, **own}
        return Trial(name, shards, settings, metrics=[], routes=routes)

    trials = [
        trial("multimodal", "multimodal"),
        trial("sgd", "multimodal", **SGD),
        trial("few", "multimodal", **FEW),
        trial("extra", "multimodal", unpaired=["photo"], **FEW),
        trial("enc_decs", "enc_decs"),
        *(trial(f"{t}_{skips}", "enc_dec", t, generator={"skips": skips}) for t in ROUTES for skips in (False, True)),
        trial("mae", "mae"),
    ]
    found = dict(zip((trial.name for trial in trials), run(trials), strict=True))

    def both_tasks(skips: bool) -> Result:
        labels, depth = (found[f"{target}_{skips}"] for target in ROUTES)
        return labels | depth | {"seconds": labels["seconds"] + depth["seconds"]}

    constant = {f"{s}_to_{t}": constant_predictor(shards, t) for t, sources in ROUTES.items() for s in sources}
    rows = {
        "commonest class, mean depth": constant,
        "`mae`": found["mae"],
        "`enc_dec`, no skips": both_tasks(False),
        "`enc_dec`": both_tasks(True),
        "`enc_decs`": found["enc_decs"],
        "`multimodal`": found["multimodal"],
        "`multimodal`, 200 triplets": found["few"],
        "the same, with extra photos": found["extra"],
        "`multimodal`, with the chapter's SGD": found["sgd"],
    }
    modern = trial("modern", "multimodal", preset="modern", validations=1, select="last")
    (rows["`multimodal`, `modern`"],) = run([modern._replace(seconds=found["sgd"]["seconds"])])
    columns = {
        "Core-seconds": "seconds",
        "mIoU": "photo_to_labels/miou",
        **{key: f"photo_to_depth/{key}" for key in DEPTH},
    }
    table(
        "From photos",
        columns | {"Depth → labels mIoU": "depth_to_labels/miou", "Labels → depth rel": "labels_to_depth/rel"},
        rows,
    )
    table("IoU", {name: f"photo_to_labels/iou/{name}" for name in CLASSES.split()}, rows)


if __name__ == "__main__":
    typer.run(main)
