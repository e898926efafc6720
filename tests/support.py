"""Small data sets and models for the tests."""

from pathlib import Path

import numpy as np
import PIL.Image
import tifffile
import torch

from fewpair.components.data.config import DataConfig
from fewpair.components.data.demo.render import render
from fewpair.components.data.layouts import list_scenes
from fewpair.components.data.prepare import prepare
from fewpair.components.data.selection import Selection
from fewpair.components.modalities import Image
from fewpair.components.models.base import Task
from fewpair.components.models.table import MODELS, resolve
from fewpair.components.settings import merge
from fewpair.components.training.loop import Training
from fewpair.components.training.setup import build_model

CPU = torch.device("cpu")
MODALITIES = {
    "photo": {"kind": "image"},
    "labels": {"kind": "labels", "ignore": 255},
    "depth": {"kind": "depth", "scale": 0.001},
}
BRIEF = {"modalities": ["photo", "labels"], "steps": 4, "validations": 2, "precision": "float32"}
_CRITIC = {"critic": {"width": 4, "levels": 2}}
TINY = {**BRIEF, "generator": {"width": 4, "levels": 2}, **_CRITIC}
_CODEC = {**BRIEF, "generator": {"width": 2}, **_CRITIC}
_WHOLE = {**BRIEF, "size": 16, "batch_size": 4, "latent": 4, "generator": {"width": 4, "levels": 2}}
_ALONE = {**_WHOLE, "modalities": ["photo"], "select": "last"}
_STACKED = {
    **_WHOLE,
    "modalities": ["labels", "photo"],
    "generator": {"width": 4, "levels": 1},
    "critic": {"width": 2, "levels": 1},
}
SHRUNK = {
    **dict.fromkeys(["ae", "vae"], _ALONE),
    **dict.fromkeys(["gan", "dcgan", "vae_gan", "avb", "ali", "bigan"], _ALONE | _CRITIC),
    **dict.fromkeys(["stackgan", "stackgan_pp"], _STACKED),
    "aae": {**_ALONE, "hidden": 8},
    "cogan": _WHOLE | _CRITIC,
    "pix2pixhd": {**TINY, "critic": {"width": 4, "levels": 1}, "coarse_share": 0.25, "enhancer_share": 0.25},
    "tandem": {**BRIEF, "generator": {"width": 8, "levels": 2}, "critic": {"width": 4}, "backbones": False},
    "multimodal": _CODEC,
    "enc_dec": _CODEC,
    "enc_decs": _CODEC,
    "mae": {**BRIEF, "size": 8, "hidden": 8, "batch_size": 2},
}
"""Settings for the models that `TINY` does not fit."""


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
    image.save(path, **options)
    return path


def save_geotiff(path, pixels, nodata):
    path.parent.mkdir(parents=True, exist_ok=True)
    tags = [(33550, "d", 3, (0.5, 0.5, 0)), (33922, "d", 6, (0, 0, 0, 4e5, 5e6, 0)), (42113, "s", 0, str(nodata))]
    tifffile.imwrite(path, pixels, extratags=[*tags, (34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633))])


def noise(seed=0, shape=(16, 16, 3)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def write_streets(root, counts=(12, 4, 4), size=(32, 32)):
    """Rendered streets, with a corner of unlabelled pixels and of unknown depth."""
    for number, (split, count) in enumerate(zip(("train", "val", "test"), counts, strict=True)):
        for index in range(count):
            photo, labels, depth = render((number, index), size)
            labels[:3, :3], depth[:3, :3] = 255, 0
            for name, pixels in (("photo", photo), ("labels", labels), ("depth", (depth * 1000).astype(np.uint16))):
                save(root / split / name / f"{split}{index:02d}.png", pixels)
    return root


def shard(root, folder, modalities=MODALITIES, previous=None, **settings):
    config = DataConfig(**{"path": str(root), "size": 32, "modalities": modalities, **settings})
    folder.mkdir()
    return prepare(config, list_scenes(config, Path()), folder, previous=previous)


def tiny_config(model="hybrid", **settings):
    return resolve(merge({"model": model, **SHRUNK.get(model, TINY)}, settings))


def only_known(model, **settings):
    return {key: value for key, value in settings.items() if key in MODELS[model].schema.model_fields}


def tiny_model(shards, model="hybrid", **settings):
    return build_model(MODELS[model], tiny_config(model, **settings), shards)


def tiny_training(shards, model="hybrid", **settings):
    return Training(tiny_model(shards, model, **settings), shards, CPU)


def load_steps(training, count):
    return list(training.load_steps(0, count))


def weights(module):
    return {name: parameter.detach().clone() for name, parameter in module.named_parameters()}


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


class Function(torch.nn.Module):
    """Stands in for a network."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


def on_toy_images(model, side, modalities=("x",), **settings):
    """A model of grey images, with no data behind it."""
    torch.manual_seed(0)
    config, grey = tiny_config(model, modalities=modalities, **settings), Image(channels=1, low=(0,), high=(1,))
    selection = Selection([0], {name: [0] for name in modalities})
    return MODELS[model](config, Task(dict.fromkeys(modalities, grey), (side, side), (side, side), selection))


def fit(network, terms, steps, rate):
    optimiser = torch.optim.Adam(network.parameters(), rate, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = rate * min(1, 2 - 2 * step / steps)
        optimiser.zero_grad()
        sum(terms().values()).backward()
        optimiser.step()


def gradients(loss, network):
    """Whether any of the loss's gradient reaches the network."""
    found = torch.autograd.grad(loss, list(network.parameters()), retain_graph=True, allow_unused=True)
    return any(gradient is not None and gradient.any() for gradient in found)
