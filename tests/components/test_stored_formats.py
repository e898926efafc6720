"""What users stored with an earlier release must still open, and give what that release gave.

Release 0.3.0 wrote every sample and every expected value. Never write them again: add a folder instead.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from fewpair import Sampler, Translator
from fewpair.components.backbones.evaluation import Backbones
from fewpair.components.backbones.weights import fetch
from fewpair.components.data.store import Store
from fewpair.components.evaluation.judge import Judge
from fewpair.components.models.table import MODELS, resolve
from fewpair.components.training.loop import Training
from fewpair.components.training.setup import build_model

STORED = Path(__file__).parents[1] / "stored"
FORMAT1, FORMAT2 = STORED / "format1", STORED / "format2"
STREETS = FORMAT1 / "shards" / "streets"
CPU = torch.device("cpu")


def read_json(path):
    return json.loads(path.read_text())


def inputs(modality):
    """Two rendered streets."""
    return sorted((STORED / "inputs" / modality).iterdir())


@torch.no_grad()
def outputs(translator):
    """For two inputs: each network's own output, and what a user gets from it."""
    found = {}
    for route in translator.description.routes:
        values = torch.cat([translator.read(path, route.source) for path in inputs(route.source)])
        found[f"network/{route.name}"] = translator.networks[route.name](translator.encoded(route.source, values))
        found[f"file/{route.name}"] = [
            translator.translate(path, route.source, route.target) for path in inputs(route.source)
        ]
    for sampler in translator.description.samplers:
        codes = torch.linspace(-2, 2, 2 * sampler.network.latent).view(2, -1)
        given, summaries = None, []
        if sampler.condition:
            given = torch.cat([translator.read(path, sampler.condition) for path in inputs(sampler.condition)])
            kind = translator.description.modalities[sampler.condition]
            summaries = [kind.summary(translator.encoded(sampler.condition, given))]
        found[f"network/{sampler.name}"] = translator.networks[sampler.name](codes, *summaries)
        found[f"file/{sampler.name}"] = Sampler(translator).generate(sampler, codes, given)
    return {name: np.asarray(output) for name, output in found.items()}


def contrast(pair):
    return np.abs(pair[0] - pair[1]).mean()


def assert_outputs(translator, path, share_of_contrast):
    """The tolerance is a share of how much the two inputs' outputs differ, so ignoring the input cannot pass."""
    found, expected = outputs(translator), np.load(path)
    assert found.keys() == set(expected)
    for name, wanted in expected.items():
        assert (found[name].shape, found[name].dtype) == (wanted.shape, wanted.dtype), name
        if name.startswith("network/"):
            assert np.abs(found[name] - wanted).mean() < max(share_of_contrast * contrast(wanted), 1e-6), name
        else:
            rounding = 0 if name.endswith("labels") else 1
            assert (np.abs(found[name].astype(float) - wanted) <= rounding).mean() > 0.98, name


@pytest.mark.parametrize("name", sorted(path.parent.name for path in FORMAT2.glob("*/weights.safetensors")))
def test_stored_models_give_their_outputs(name):
    assert_outputs(Translator.load(FORMAT2 / name, "cpu"), FORMAT2 / f"{name}.npz", 0.01)


def test_each_stored_kind_of_model_has_a_sample_whose_outputs_follow_its_inputs():
    """Four barely trained samples give flat images, so each has a trained one beside it."""
    contrasts = {
        path.stem: min(contrast(output) for name, output in np.load(path).items() if name.startswith("network/"))
        for path in FORMAT2.glob("*.npz")
    }
    for name, own in contrasts.items():
        assert max(own, contrasts.get(f"{name}_trained", 0)) > 2e-4, name


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tandem_dinov2", "multimodal_dinov2"])
def test_a_stored_model_with_dinov2_gives_its_outputs(tmp_path, name):
    """The sample lacks the pretrained tensors. With those put back, it is the very file that was stored."""
    folder = FORMAT2 / name
    backbone = read_json(folder / "backbone.json")
    pretrained, tensors = load_file(fetch(backbone["weights"])), load_file(folder / "trained.safetensors")
    for key in backbone["names"]:
        tensors[backbone["prefix"] + key] = pretrained[key].to(getattr(torch, backbone["dtype"]))
    save_file(tensors, tmp_path / "weights.safetensors", backbone["metadata"])
    assert hashlib.sha256((tmp_path / "weights.safetensors").read_bytes()).hexdigest() == backbone["sha256"]
    shutil.copy(folder / "model.json", tmp_path)
    # DINOv2 computes in bf16 on some machines, and in float32 on others.
    assert_outputs(Translator.load(tmp_path, "cpu"), folder.with_suffix(".npz"), 0.05)


@pytest.mark.parametrize("name", ["streets", "native"])
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_stored_shards_give_their_scenes(name, split):
    store, expected = Store(FORMAT1 / "shards" / name, split), read_json(FORMAT1 / "shards" / f"{name}.json")
    assert store.manifest.data_hash == expected["data_hash"]
    expected = expected["splits"][split]
    assert [entry.scene for entry in store.entries] == expected["scenes"]
    for modality, scenes in expected["having"].items():
        assert store.having(modality) == scenes
        values = store.stack(scenes, modality).numpy()
        assert hashlib.sha256(values.tobytes()).hexdigest() == expected["sha256"][modality]


@pytest.mark.parametrize("name", ["hybrid", "tandem", "multimodal"])
def test_stored_checkpoints_resume_to_the_same_losses(name):
    assert_resumes(name, output_tolerance=1e-4, loss_tolerance=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tandem_dinov2", "multimodal_dinov2"])
def test_stored_checkpoints_with_dinov2_resume_to_the_same_losses(name):
    """DINOv2 computes in bf16 on some machines, and in float32 on others."""
    assert_resumes(name, output_tolerance=0.02, loss_tolerance=0.02)


def assert_resumes(name, output_tolerance, loss_tolerance):
    folder = FORMAT1 / "checkpoints" / name
    expected = read_json(folder.with_suffix(".json"))
    config = resolve(expected["settings"])
    training = Training(build_model(MODELS[config.model], config, STREETS), STREETS, CPU)
    training.load(folder)
    assert training.progress.step == expected["step"]

    best, val = training.best, Store(STREETS, "val", training.best.description.size)
    for route in best.description.routes:
        output = best.networks[route.name](best.encoded(route.source, val.stack([0], route.source)))
        stored = np.load(folder.with_suffix(".npz"))[route.name]
        np.testing.assert_allclose(output[..., ::2, ::2], stored, atol=output_tolerance)

    reports = {str(report.step): report.metrics for report in training.run()}
    assert reports.keys() == expected["metrics"].keys()
    for step, metrics in expected["metrics"].items():
        # A few pixels that change class move the scores of labels by more than rounding does.
        wanted = {key: value for key, value in metrics.items() if key.startswith("loss/") or key.endswith("/l1")}
        assert {key: reports[step][key] for key in wanted} == pytest.approx(wanted, rel=loss_tolerance), step


def stored_judge():
    return Judge.load(FORMAT1 / "judge", Store(STREETS, "test").manifest.data_hash)


def test_a_stored_judge_opens_for_its_shards():
    judge = stored_judge()
    shapes = {name: tuple(tensor.shape) for name, tensor in judge.tensors.items()}
    assert shapes == {"photo/fid": (3, 2048), "photo/kid": (3, 384), "photo/head/labels": (8, 385)}
    assert judge.real_scores["photo/head/labels"]["miou"] == pytest.approx(0.5745, abs=1e-4)


@pytest.mark.slow
def test_a_stored_judge_segments_as_it_did_and_its_features_still_compare():
    judge, test, backbones = stored_judge(), Store(STREETS, "test"), Backbones(CPU)
    photo = test.manifest.modalities["photo"]
    rgb = photo.rgb(photo.encode(test.stack(range(3), "photo")))
    token, patches = backbones.tokens(rgb)
    segments = judge.segment("photo", "labels", patches, test.size).numpy()
    assert (segments == np.load(FORMAT1 / "judge.npz")["segments"]).mean() > 0.98
    for features, stored in (
        (token, judge.tensors["photo/kid"]),
        (backbones.pooled(rgb), judge.tensors["photo/fid"]),
    ):
        assert (features - stored).norm() < 0.25 * (stored - stored.roll(1, 0)).norm()
