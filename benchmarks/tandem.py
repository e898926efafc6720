"""Every table of docs/tandem.md.

python benchmarks/tandem.py DATA WORK [PART...]

DATA holds camvid (with pairs-30.txt), facades, nyuv2 and camvid-peer-photos.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import torch
import typer
from microscopy import write_microscopy
from tables import table
from trials import Result, Trial, backbones, judge_of, run, sharded, without_val

from fewpair.components.data.scenes import Scene
from fewpair.components.data.selection import read_names
from fewpair.components.data.store import Store
from fewpair.components.evaluation.coverage import suggest
from fewpair.components.evaluation.realism import Realism
from fewpair.components.modalities.files import read_picture

IMAGE = {"kind": "image"}
SHORT = 500
"""The steps of every run but the main ones."""
DUSK = "0001TP"
BOTH_WAYS = {"mIoU": "photo_to_labels/miou", "Judge's mIoU": "labels_to_photo/judge_miou", "KID": "labels_to_photo/kid"}
TIME = {"Core-seconds": "seconds", "Steps": "steps"}
ABLATIONS: dict[str, dict[str, Any]] = {
    "without pretrained weights": {"backbones": False},
    "without the pixel term": {"lambdas": {"pixel": 0}},
    "without the perceptual term": {"lambdas": {"perceptual": 0}},
    "without the adversarial term": {"lambdas": {"adversarial": 0}},
    "without readback and consistency": {"lambdas": {"readback": 0, "consistency": 0}},
    "without balance": {"balance": False},
    "with Adam for Muon": {"optimiser": "adam", "lr": 1e-3},
}


def averaged(results: Sequence[Any]) -> Any:
    if isinstance(results[0], Mapping):
        return {key: averaged([result[key] for result in results]) for key in results[0]}
    return results[0] if isinstance(results[0], str) else fmean(results)


def rivals(ours: Trial, seconds: float) -> dict[str, Result]:
    """The other models in that time. pix2pix has half of it for each direction."""
    settings = {key: value for key, value in ours.settings.items() if key != "steps"}
    trials = [
        ours._replace(name=name, settings={**settings, "model": name.partition("_")[0], **own}, seconds=seconds * share)
        for name, own, share in (
            ("hybrid", {}, 1),
            ("cyclegan", {"pairs": 0}, 1),
            ("pix2pix", {}, 0.5),
            ("pix2pix_reverse", {"modalities": settings["modalities"][::-1]}, 0.5),
        )
    ]
    hybrid, cyclegan, there, back = run(trials)
    pix2pix = there | back | {key: there[key] + back[key] for key in TIME.values()}
    return {"`hybrid`": hybrid, "`pix2pix`": pix2pix, "`cyclegan`": cyclegan}


class Parts:
    def __init__(self, data: Path, work: Path) -> None:
        self._data, self._work = data, work
        self._camvid_data = self._section("camvid", 128, labels={"kind": "labels", "ignore": 11})
        self._camvid = sharded(work / "camvid", self._camvid_data, without_val)
        self._listed = read_names(data / "camvid" / "pairs-30.txt")

    def _section(self, name: str, size: int, **other: Any) -> dict[str, Any]:
        return {"path": str(self._data / name), "size": size, "modalities": {"photo": IMAGE, **other}}

    def _trial(self, name: str, **settings: Any) -> Trial:
        usual = {"model": "tandem", "modalities": ["photo", "labels"], "pairs": self._listed, "steps": SHORT}
        given = {key: value for key, value in (usual | settings).items() if value is not None}
        return Trial(name, self._camvid, given, metrics=["kid"])

    def _peer(self) -> Result:
        test = Store(self._camvid, "test")
        realism = Realism(judge_of(self._camvid), backbones(), test.manifest, "labels", "photo", ["kid"])
        for scenes in test.chunks(test.having("labels")):
            paths = (self._data / "camvid-peer-photos" / f"{test.entries[scene].name}.png" for scene in scenes)
            pictures = np.stack([read_picture(path).colours() for path in paths])
            realism.add(torch.from_numpy(pictures).permute(0, 3, 1, 2), test.stack(scenes, "labels"))
        return {"labels_to_photo": realism.scores()}

    def main(self) -> None:
        trials = [self._trial(f"seed{seed}", seed=seed, steps=None) for seed in range(3)]
        *seeds, short = run([*trials, self._trial("short")])
        rows = {f"`tandem`, seed {seed}": result for seed, result in enumerate(seeds)}
        rows |= {"`tandem`, mean": (mean := averaged(seeds)), f"`tandem`, {SHORT} steps": short}
        table("CamVid", TIME | BOTH_WAYS, rows | rivals(trials[0], mean["seconds"]) | {"the peer": self._peer()})

    def unpaired(self) -> None:
        """Against the pairs alone in the same time, with as many images in a step."""
        with_them = {
            "30 pairs": self._trial("seed0", steps=None),
            "30 pairs, short": self._trial("short"),
            "10 pairs, short": self._trial("ten", pairs=10),
        }
        results = run(list(with_them.values()))
        alone = {"unpaired": "none", "batch_size": 4}
        without = run(
            [
                trial._replace(name=f"{trial.name}_alone", settings={**trial.settings, **alone}, seconds=own["seconds"])
                for trial, own in zip(with_them.values(), results, strict=True)
            ]
        )
        rows: dict[str, Result] = {}
        for name, ours, theirs in zip(with_them, results, without, strict=True):
            rows |= {f"{name}, with unpaired images": ours, f"{name}, alone": theirs}
        table("CamVid", TIME | BOTH_WAYS | {"Photo L1": "labels_to_photo/l1"}, rows)

    def dusk(self) -> None:
        day = tuple(name for name in self._listed if not name.startswith(DUSK))

        def keep(scene: Scene) -> bool:
            if (dusk := scene.name.startswith(DUSK)) and scene.split == "train":
                del scene.files["labels"]
            return without_val(scene) and (dusk or scene.name in day)

        shards = sharded(self._work / "dusk", self._camvid_data, keep)
        trials = {
            f"`{model}`, day pairs {words}": self._trial(
                f"{model}_{unpaired}", model=model, pairs="all", unpaired=["photo"] if unpaired else "none"
            )._replace(shards=shards, seconds=60, routes=["labels_to_photo"])
            for model in ("tandem", "hybrid")
            for words, unpaired in (("alone", False), ("and dusk photos", True))
        }
        columns = TIME | {"KID to the dusk test frames": "labels_to_photo/kid", "L1": "labels_to_photo/l1"}
        table("CamVid", columns, dict(zip(trials, run(list(trials.values())), strict=True)))

    def suggestions(self) -> None:
        train = Store(self._camvid, "train")
        chosen = suggest(train, "photo", train.having("photo"), [], 10, backbones())
        quick = {"unpaired": "none", "steps": 300}
        trials = {"suggested": self._trial("suggested", pairs=[train.entries[i].name for i in chosen], **quick)}
        trials |= {f"draw {n}": self._trial(f"draw{n}", pairs=10, pair_seed=n, **quick) for n in range(3)}
        results = run([trial._replace(routes=["photo_to_labels"]) for trial in trials.values()])
        table("10 pairs", {"mIoU": "photo_to_labels/miou"}, dict(zip(trials, results, strict=True)))

    def ablations(self) -> None:
        trials = {"everything": self._trial("short")}
        trials |= {name: self._trial(name.replace(" ", "_"), **change) for name, change in ABLATIONS.items()}
        trials["10 pairs, everything"] = self._trial("ten", pairs=10)
        trials["10 pairs, without balance"] = self._trial("ten_without_balance", pairs=10, balance=False)
        table("CamVid", TIME | BOTH_WAYS, dict(zip(trials, run(list(trials.values())), strict=True)))

    def others(self) -> None:
        labels = BOTH_WAYS | {"LPIPS": "labels_to_photo/lpips"}
        pictures = {
            f"{route} {key}": f"{route}/{key}"
            for route in ("photo_to_labels", "labels_to_photo")
            for key in ("l1", "lpips", "kid")
        }
        depth = {"rel": "photo_to_depth/rel", "LPIPS": "depth_to_photo/lpips", "KID": "depth_to_photo/kid"}
        tasks = {
            "facades": (self._section("facades", 128, labels={"kind": "labels"}), labels),
            "facades_colours": (self._section("facades", 128, labels=IMAGE), pictures),
            "nyuv2": (self._section("nyuv2", 96, depth={"kind": "depth", "scale": 0.001}), depth),
        }
        trials = [
            self._trial("tandem", pairs=30, modalities=list(data["modalities"]))._replace(
                shards=sharded(self._work / name, data, without_val), metrics=["kid", "lpips"]
            )
            for name, (data, _) in tasks.items()
        ]
        for (name, (_, columns)), trial, ours in zip(tasks.items(), trials, run(trials), strict=True):
            table(name, TIME | columns, {"`tandem`": ours} | rivals(trial, ours["seconds"]))

    def microscopy(self) -> None:
        modalities = {"stains": IMAGE, "cytoplasm": IMAGE}
        data = {"path": str(write_microscopy(self._work / "cells")), "size": 64, "modalities": modalities}
        shards = sharded(self._work / "microscopy", data, without_val)
        settings: dict[str, dict[str, Any]] = {
            "tandem": {"model": "tandem"},
            "tandem_alone": {"model": "tandem", "unpaired": "none"},
            "l1_regression": {"model": "pix2pix", "lambdas": {"adversarial": 0}, "critic": {"width": 1}},
        }
        trials = [
            Trial(name, shards, {"modalities": list(modalities), **own}, 40, ["ssim"], ["stains_to_cytoplasm"])
            for name, own in settings.items()
        ]
        columns = {key: f"stains_to_cytoplasm/{key}" for key in ("l1", "psnr", "ssim")}
        table("Microscopy", TIME | columns, dict(zip(settings, run(trials), strict=True)))


PARTS = [name for name in vars(Parts) if not name.startswith("_")]


def main(
    data: Path, work: Path, parts: Annotated[list[str] | None, typer.Argument(help=", ".join(PARTS))] = None
) -> None:
    benchmark = Parts(data, work)
    for part in parts or PARTS:
        getattr(benchmark, part)()


if __name__ == "__main__":
    typer.run(main)
