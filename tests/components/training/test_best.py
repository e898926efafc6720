import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from fewpair import Translator
from fewpair.components.backbones.weights import LPIPS_BACKBONE
from fewpair.components.errors import UserError
from fewpair.components.models.table import MODELS, resolve
from fewpair.components.training.loop import Training
from fewpair.components.training.setup import build_model
from fewpair.components.training.validation import Validation
from tests.support import CPU, same, tiny_model, tiny_training, weights

STORED = Path(__file__).parents[2] / "stored" / "format1"
ALL = ["photo", "labels", "depth"]
LABELS_AND_DEPTH = ["labels", "depth"]
MIOU, REL = "depth_to_labels/miou", "labels_to_depth/rel"


def script(training, scores, start=0):
    """Make validation give these scores. The list that is returned fills with each validation's weights."""
    seen = []

    def scripted(translator):
        seen.append({route: weights(network) for route, network in translator.networks.items()})
        return {metric: values[start + len(seen) - 1] for metric, values in scores.items()}

    training.validation.scores = scripted
    return seen


def steps_kept(translator, seen):
    return {
        route: [step for step, then in enumerate(seen, 1) if same(weights(network), then[route])]
        for route, network in translator.networks.items()
    }


@pytest.mark.parametrize("model", ["hybrid", "tandem", "unit", "multimodal"])
def test_each_route_keeps_and_saves_its_own_best_weights(shards, tmp_path, model):
    training = tiny_training(shards, model, modalities=LABELS_AND_DEPTH, validations=4)
    seen = script(training, {MIOU: [0.1, 0.9, 0.5, 0.3], REL: [0.5, 0.4, 0.2, 0.3]})
    list(training.run())
    training.best.save(tmp_path)
    assert steps_kept(Translator.load(tmp_path, "cpu"), seen) == {"depth_to_labels": [2], "labels_to_depth": [3]}
    summary = training.summary()
    assert summary["routes"] == {
        "depth_to_labels": {"select": MIOU, "best_step": 2, "best_score": 0.9},
        "labels_to_depth": {"select": REL, "best_step": 3, "best_score": 0.2},
    }
    assert (summary["select"], summary["best_step"], summary["best_score"], summary["val_pairs"]) == (REL, 3, 0.2, 4)


def test_each_routes_best_survives_a_checkpoint(shards, tmp_path):
    scores = {MIOU: [0.9, 0.1, 0.5, 0.3], REL: [0.5, 0.2, 0.4, 0.3]}
    first, resumed = (tiny_training(shards, "multimodal", modalities=LABELS_AND_DEPTH, validations=4) for _ in range(2))
    seen = script(first, scores)
    next(report for report in first.run() if report.step == 2)
    first.save(tmp_path)
    resumed.load(tmp_path)
    later = script(resumed, scores, start=2)
    list(resumed.run())
    assert steps_kept(resumed.best, seen + later) == {"depth_to_labels": [1], "labels_to_depth": [2]}


@pytest.mark.parametrize(
    ("model", "select", "scores"),
    [
        ("vae", "l1", {"photo_to_photo/l1": [0.5, 0.1, 0.3, 0.4], "noise_to_photo/swd": [4, 3, 2, 1]}),
        ("cogan", None, {"noise_to_photo/swd": [4, 1, 2, 3], "noise_to_labels/swd": [4, 3, 2, 1]}),
    ],
)
def test_networks_that_share_a_latent_space_are_kept_from_one_step(shards, model, select, scores):
    training = tiny_training(shards, model, select=select, validations=4)
    seen = script(training, scores)
    list(training.run())
    assert list(steps_kept(training.best, seen).values()) == [[2], [2]]


def test_patience_runs_out_only_when_no_route_improves(shards):
    training = tiny_training(shards, modalities=LABELS_AND_DEPTH, steps=10, validations=10, patience=2)
    script(training, {REL: [0.1] + [0.5] * 9, MIOU: [0.1, 0.2, 0.3, 0.4] + [0.1] * 6})
    assert [report.step for report in training.run()][-1] == 6


@pytest.mark.parametrize(
    ("select", "main", "changed"),
    [
        (None, "photo_to_labels/miou", {}),
        ("depth_to_photo/psnr", "depth_to_photo/psnr", {"depth_to_photo": "psnr"}),
        ("ssim", "labels_to_photo/ssim", {"labels_to_photo": "ssim", "depth_to_photo": "ssim"}),
    ],
)
def test_select_sets_the_metric_of_the_routes_that_it_names(shards, select, main, changed):
    validation = Validation(tiny_model(shards, "multimodal", modalities=ALL, select=select), shards)
    headlines = {"photo": "lpips", "labels": "miou", "depth": "rel"}
    expected = {f"{a}_to_{b}": headlines[b] for a in ALL for b in ALL if a != b} | changed
    assert dict(metric.split("/") for _, metric in validation.criteria) == expected
    assert validation.metric == main
    assert validation.weights == ([] if select == "ssim" else [LPIPS_BACKBONE])


def test_last_keeps_every_routes_last_weights_and_uses_no_validation_pair(shards):
    training = tiny_training(shards, modalities=LABELS_AND_DEPTH, select="last", validations=4, patience=1)
    seen = script(training, {MIOU: [0.9, 0.1, 0.1, 0.1], REL: [0.1, 0.9, 0.9, 0.9]})
    list(training.run())
    assert list(steps_kept(training.best, seen).values()) == [[4], [4]]
    summary = training.summary()
    assert (summary["val_pairs"], [route["select"] for route in summary["routes"].values()]) == (0, [None, None])


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if "paper" in model.presets])
def test_paper_presets_keep_their_last_weights_unless_their_text_stops_early(name):
    modalities = ["labels", "photo"][: MODELS[name].schema.modality_count]
    config = resolve({"model": name, "preset": "paper", "modalities": modalities})
    stops_early = name in ("multimodal", "enc_dec", "enc_decs", "mae")
    assert (config.select, config.patience) == ((None, 10) if stops_early else ("last", None))


def test_a_format_1_checkpoint_gets_a_best_score_for_every_route():
    folder, shards = STORED / "checkpoints" / "multimodal", STORED / "shards" / "streets"
    config = resolve(json.loads(folder.with_suffix(".json").read_text())["settings"])
    stored = json.loads((folder / "progress.json").read_text())["progress"]
    training = Training(build_model(MODELS["multimodal"], config, shards), shards, CPU)
    training.load(folder)
    summary = training.summary()
    assert summary["best_score"] == pytest.approx(stored["best_score"], rel=0.02)
    assert {route["best_step"] for route in summary["routes"].values()} == {stored["best_step"]}
    assert all(route["best_score"] is not None for route in summary["routes"].values())


def test_a_checkpoint_without_its_checksum_is_refused(shards, tmp_path):
    training = tiny_training(shards, "pix2pix")
    training.save(tmp_path)
    path = tmp_path / "shared.safetensors"
    save_file({name: torch.zeros_like(tensor) for name, tensor in load_file(path).items()}, path)
    with pytest.raises(UserError, match="has no checksum"):
        training.load(tmp_path)
