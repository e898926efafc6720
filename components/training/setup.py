"""Build a model from a run's settings and the shards. Every reason to refuse a run is raised here."""

from pathlib import Path
from typing import Any

import torch

from ..data.selection import select
from ..data.shards import Manifest, read_index
from ..errors import UserError, unknown
from ..models.base import Model, Task
from ..models.config import RunConfig


def build_model(kind: type[Model[Any, Any]], config: RunConfig, shards: Path) -> Model[Any, Any]:
    """Build and check a model. The same settings give the same initial weights."""
    task = _describe_task(config, shards)
    torch.manual_seed(config.seed)
    model = kind(config, task)
    _check_routes(model)
    _check_vectors(model)
    _check_network_names(model)
    return model


def _describe_task(config: RunConfig, shards: Path) -> Task:
    manifest = Manifest.load(shards)
    for name in config.modalities:
        if name not in manifest.modalities:
            raise UserError(f"the shards have no modality '{name}'; run `fewpair prepare` again")
    size = config.size or manifest.size
    crop = config.crop or size
    least_zoom = config.augment.zoom[0]
    if any(crop_side > round(side * least_zoom) for crop_side, side in zip(crop, size, strict=True)):
        raise UserError(f"the crop, {crop[0]}×{crop[1]}, is larger than the size, {size[0]}×{size[1]}")
    encoding = config.label_encoding()
    entries = read_index(shards, "train")
    return Task(
        modalities={name: manifest.modalities[name].encoded_as(encoding) for name in config.modalities},
        size=size,
        crop=crop,
        selection=select(entries, config.modalities, config.pairs, config.pair_seed, config.unpaired),
        originals=manifest.size if manifest.originals == "native" else manifest.originals,
        native=manifest.originals == "native",
    )


def _check_routes(model: Model[Any, Any]) -> None:
    """Refuse a `from` or `to` that fits none of the model's routes."""
    config = model.config
    if (config.source or config.target) and not model.requested_routes():
        routes = ", ".join(f"from {route.source} to {route.target}" for route in model.routes())
        has = f"it goes {routes}" if routes else "it only generates from noise"
        raise UserError(f"{config.model} has no route that fits `from` and `to`; {has}")


def _check_vectors(model: Model[Any, Any]) -> None:
    """Refuse a modality that is no image, unless the model takes it as a condition."""
    conditions = {sampler.condition for sampler in model.samplers()}
    for name, modality in model.task.modalities.items():
        if not modality.spatial and name not in conditions:
            raise UserError(f"'{name}' is a vector, which can only be the condition of stackgan or stackgan_pp")


def _check_network_names(model: Model[Any, Any]) -> None:
    """Refuse settings that name a network which the model does not train."""
    trained = [name for phase in model.phases() for name in phase.networks]
    for key, names in (("lr_scale", model.config.lr_scale), ("no_decay", model.config.no_decay)):
        for name in names:
            if name not in trained:
                raise UserError(f"{key}: {unknown('network', name, trained)}")
