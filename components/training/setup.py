"""From a run's settings and the shards to a model. Every reason to refuse a run is raised here."""

from pathlib import Path
from typing import Any

import torch

from ..data.selection import select
from ..data.shards import Manifest, read_index
from ..errors import UserError, unknown
from ..models.base import Model, Task
from ..models.config import RunConfig


def build_model(kind: type[Model[Any, Any]], config: RunConfig, shards: Path) -> Model[Any, Any]:
    """The same settings give the same initial weights."""
    manifest = Manifest.load(shards)
    for name in config.modalities:
        if name not in manifest.modalities:
            raise UserError(f"the shards have no modality '{name}'; run `fewpair prepare` again")
    size = config.size or manifest.size
    crop = config.crop or size
    if any(part > round(whole * config.augment.zoom[0]) for part, whole in zip(crop, size, strict=True)):
        raise UserError(f"the crop, {crop[0]}×{crop[1]}, is larger than the size, {size[0]}×{size[1]}")
    task = Task(
        {name: manifest.modalities[name].encoded_as(config.label_encoding()) for name in config.modalities},
        size,
        crop,
        select(read_index(shards, "train"), config.modalities, config.pairs, config.pair_seed, config.unpaired),
        manifest.size if manifest.originals == "native" else manifest.originals,
        native=manifest.originals == "native",
    )
    torch.manual_seed(config.seed)
    model = kind(config, task)
    conditions = {sampler.condition for sampler in model.samplers()}
    for name in (name for name in config.modalities if not task.modalities[name].spatial and name not in conditions):
        raise UserError(f"'{name}' is a vector, which can only be the condition of stackgan or stackgan_pp")
    networks = [name for phase in model.phases() for name in phase.networks]
    for key, names in (("lr_scale", config.lr_scale), ("no_decay", config.no_decay)):
        for name in names:
            if name not in networks:
                raise UserError(f"{key}: {unknown('network', name, networks)}")
    return model
