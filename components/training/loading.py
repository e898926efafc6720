"""Load a model's training steps: the loader's raw batches, with the features of the model's frozen backbones."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from ..data.loader import Loader, StepData
from ..data.store import Store
from ..modalities import Modality
from ..models.base import Model


def build_loader(model: Model[Any, Any], shards: Path, *, cache_bytes: int, rank: int, workers: int) -> Loader:
    """Return one worker's loader of the training split, with the model's batch size, augmentation and seed."""
    config, task = model.config, model.task
    return Loader(
        Store(shards, "train", task.size, cache_bytes),
        task.selection,
        augment=config.augment,
        crop=task.crop,
        batch_size=config.batch_size,
        seed=config.seed,
        rank=rank,
        workers=workers,
    )


def load_steps_with_features(model: Model[Any, Any], loader: Loader, start: int, stop: int) -> Iterator[StepData]:
    """Yield the data of the steps in `range(start, stop)`, with each raw batch's `features` filled in.

    Features are those of the whole scene before augmentation, so the backbone can cache them by scene.
    """
    backbones, modalities = model.backbones(), model.task.modalities
    for step_data in loader.load_steps(model.needs, start, stop):
        for raw_batch in step_data.raw_batches():
            for name in backbones.keys() & raw_batch.values.keys():
                encode_image = partial(_encode_image, modalities[name], raw_batch.values[name])
                raw_batch.features[name] = backbones[name].cached_features(raw_batch.scenes, encode_image)
        yield step_data


def _encode_image(modality: Modality, values: Tensor, position: int) -> Tensor:
    """Encode one image of a batch (N, C, H, W) as (C, H, W). Only images that miss the feature cache need it."""
    return modality.encode(values[position, None])[0]
