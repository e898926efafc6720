import json
import re

import numpy as np
import onnxruntime
import PIL.Image
import pytest
import timm
import torch
import torch.nn.functional as F

from fewpair import Translator
from fewpair.components.backbones import weights
from fewpair.components.backbones.config import BackboneConfig
from fewpair.components.backbones.frozen import FrozenBackbone, load_pretrained_backbone
from fewpair.components.backbones.pretrained import imagenet_normalise
from fewpair.components.backbones.timm_networks import FeatureExtractor, timm_network
from fewpair.components.backbones.weights import BACKBONES, DEFAULT_BACKBONE, REVISIONS
from fewpair.components.errors import UserError
from fewpair.components.inference.export import export
from tests.support import tiny_config, tiny_training

onnxruntime.disable_telemetry_events()

VIT = "timm/vit_small_patch14_reg4_dinov2.lvd142m"
RESNET = "timm/resnet18.a1_in1k"
CONVNEXT = "timm/convnext_tiny.fb_in22k"


def test_revisions_are_commits():
    unpinned = {name for name, revision in REVISIONS.items() if not re.fullmatch("[0-9a-f]{40}", revision)}
    assert unpinned <= {weights.VGGS["vgg19"]}


@pytest.mark.slow
def test_a_cache_gives_the_pinned_revision_even_if_main_has_moved(tmp_path, monkeypatch):
    repository = tmp_path / "models--timm--resnet18.a1_in1k"
    for revision in (BACKBONES[RESNET], "f" * 40):
        (repository / "snapshots" / revision).mkdir(parents=True)
        (repository / "snapshots" / revision / weights.FILE).touch()
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("f" * 40)
    monkeypatch.delenv(weights.FOLDER_VARIABLE, raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert weights.fetch(RESNET).parent.name == BACKBONES[RESNET]


@pytest.mark.parametrize("name", BACKBONES)
def test_every_backbone_in_the_table_gives_the_feature_map_that_is_asked_for(name):
    """On the meta device, which needs no weights."""
    config = BackboneConfig.for_size(name, (64, 144), patches=6)
    extractor = FeatureExtractor(name, config.zoom).to("meta")
    assert extractor(torch.empty(2, 1, 64, 144, device="meta")).shape == (2, extractor.level.channels, 4, 9)
    # A buffer that no weights file holds would stay uninitialised.
    assert dict(extractor.named_buffers()).keys() <= extractor.state_dict().keys()


@pytest.mark.slow
@pytest.mark.parametrize("name", [DEFAULT_BACKBONE, VIT, RESNET, CONVNEXT])
def test_features_are_those_of_timms_whole_pretrained_model(name):
    backbone = load_pretrained_backbone(FrozenBackbone(BackboneConfig.for_size(name, (32, 48), patches=28)))
    image = torch.rand(1, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    enlarged = imagenet_normalise(F.interpolate(image, scale_factor=backbone.config.zoom, mode="bicubic"))
    if name in (RESNET, CONVNEXT):
        expected = timm_network(name, features_only=True).eval()(enlarged)[-2].flatten(2).mT
        expected = F.layer_norm(expected, expected.shape[2:])
    else:
        network = timm_network(name, dynamic_img_size=True).eval()
        expected = network.forward_features(enlarged)[:, network.num_prefix_tokens :]
    found = backbone(image)
    assert found.shape[2:] == (8, 12)
    assert torch.cosine_similarity(found.flatten(2).mT.float(), expected, dim=2).mean() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(("model", "name"), [("tandem", VIT), ("tandem", RESNET), ("multimodal", CONVNEXT)])
def test_a_chosen_backbone_trains_saves_loads_and_exports(shards, streets, tmp_path, monkeypatch, model, name):
    monkeypatch.setattr("fewpair.components.backbones.frozen.uses_bf16", lambda _: False)
    settings = {"backbones": True, "backbone": name, "pairs": 4, "select": "last", "validations": 1, "patches": 4}
    training = tiny_training(shards, model, modalities=["photo", "depth"], **settings)
    assert name in training.model.config.pretrained()
    assert DEFAULT_BACKBONE not in training.model.config.pretrained()
    list(training.run())
    training.best.save(tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["routes"][0]["network"]["backbone"]["name"] == name

    monkeypatch.setattr("fewpair.components.backbones.timm_networks.fetch", pytest.fail)
    loaded = Translator.load(tmp_path, "cpu")
    path = streets / "test/photo/test00.png"
    assert (loaded.translate(path, "photo") == training.best.translate(path, "photo")).all()

    # With `native`, the input's size reaches the backbone.
    loaded.description = loaded.description.model_copy(update={"native": True})
    export(loaded, loaded.route("photo"), tmp_path / "route.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "route.onnx")
    for size in ((32, 32), (27, 18)):
        image = np.asarray(PIL.Image.open(path).resize(size))
        output = session.run(None, {"input": image[None]})[0]
        expected = loaded.translate(image, "photo")
        assert len(np.unique(expected)) > 1
        assert np.isclose(output[0, ..., 0], expected, rtol=0.02).mean() > 0.98


def test_a_run_refuses_a_backbone_that_is_unknown_or_unused():
    with pytest.raises(UserError, match=r"backbone: unknown backbone 'resnet18'.*timm/resnet18\.a1_in1k"):
        tiny_config("tandem", backbones=True, backbone="resnet18")
    with pytest.raises(UserError, match="set `backbones: true`"):
        tiny_config("multimodal", backbone=RESNET)


def test_a_saved_model_cannot_name_a_backbone_outside_the_table(shards, tmp_path, monkeypatch):
    tiny_training(shards, "tandem").best.save(tmp_path)
    description = json.loads((tmp_path / "model.json").read_text())
    description["routes"][0]["network"]["backbone"] = {"name": f"local-dir:{tmp_path}", "zoom": 1}
    (tmp_path / "model.json").write_text(json.dumps(description))
    monkeypatch.setattr(timm, "create_model", pytest.fail)
    with pytest.raises(UserError, match="unknown backbone"):
        Translator.load(tmp_path, "cpu")
