"""A lower bound on the memory that training takes, worked out with fake tensors, which have shapes and no data.

It counts the weights, the optimisers' state, the batch, and the activations that are kept for the backward pass. It
leaves out gradients, temporary tensors, caches and copies of the weights, so a run that fits is never overestimated.
"""

import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..data.loader import BatchSpec, Loader, StepData
from ..data.store import Store
from ..hardware import autocast
from ..modalities.constants import constant
from ..models.base import Model
from ..models.config import RunConfig
from ..models.table import MODELS
from .setup import build_model
from .step import Step

_CPU = torch.device("cpu")
_TRACED_BATCH = 8
_OPTIMISER_STATES_PER_WEIGHT = {"adam": 2, "sgd": 1, "muon": 1}
"""The fewest tensors of a weight's size that each optimiser keeps for it."""


class Footprint(NamedTuple):
    """The memory that one worker needs, in bytes."""

    weights: int
    """Including buffers and the optimisers' state."""
    activations: int
    """Including the batch. It is 0 for a model whose step cannot run on fake tensors."""


def footprint(config: RunConfig, shards: Path, batch_size: int) -> Footprint:
    """Return a lower bound on a run's memory. `batch_size` is one worker's share.

    A `precision` of auto is resolved as it would be on this machine's CPU.
    """
    try:
        # Loading pretrained weights into meta tensors does nothing, of which PyTorch warns.
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"), _MetaWeights():
            model = build_model(MODELS[config.model], config, shards)
    except RuntimeError:  # A user's own model may read the values of its tensors.
        return Footprint(0, 0)
    with _fake_tensors():
        _make_fake(model)
        weights = _storage_bytes([*model.parameters(), *model.buffers()])
        weights += _OPTIMISER_STATES_PER_WEIGHT[config.optimiser] * _storage_bytes(_trained_parameters(model))
        try:
            activations = _extrapolate(partial(_activation_bytes, model, shards), batch_size)
        except RuntimeError:
            activations = 0
    return Footprint(weights, activations)


def _trained_parameters(model: Model[Any, Any]) -> Iterator[Tensor]:
    """Yield the parameters that the model's phases update."""
    for phase in model.phases():
        for name in phase.networks:
            yield from (weight for weight in model.get_submodule(name).parameters() if weight.requires_grad)


def _extrapolate(measure: Callable[[int], int], batch_size: int) -> int:
    """Return `measure(batch_size)`, or for a large batch its linear extrapolation from two small ones.

    A large batch would be slow to trace, because an image pool processes it in parts.
    """
    if batch_size <= 2 * _TRACED_BATCH:
        return measure(batch_size)
    at_traced = measure(_TRACED_BATCH)
    at_double = measure(2 * _TRACED_BATCH)
    return at_traced + (at_double - at_traced) * (batch_size - _TRACED_BATCH) // _TRACED_BATCH


class _MetaWeights(TorchFunctionMode):
    """Puts new weights and buffers on the meta device. Unlike `torch.device("meta")`, it lets files be read."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.empty, torch.zeros, torch.ones) and kwargs.get("device") is None:
            kwargs = {**kwargs, "device": "meta"}
        return func(*args, **kwargs)


def _make_fake(model: nn.Module) -> None:
    """Replace the model's tensors by fake ones on the CPU, where autocast works. Tied weights stay tied."""
    fakes: dict[Tensor, Tensor] = {}
    for module in model.modules():
        for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            fake = torch.empty(tensor.shape, dtype=tensor.dtype)
            if isinstance(tensor, nn.Parameter):
                fake = nn.Parameter(fake, tensor.requires_grad)
            setattr(module, name, fakes.setdefault(tensor, fake))


@contextmanager
def _fake_tensors() -> Iterator[None]:
    try:
        with FakeTensorMode(allow_non_fake_inputs=True):
            yield
    finally:
        constant.cache_clear()  # It now holds fake tensors.


def _storage_bytes(tensors: Iterable[Tensor]) -> int:
    """Return the memory behind the tensors. Views of one storage count once."""
    storages = [tensor.untyped_storage() for tensor in tensors]
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())


class _SavedTensor:
    """Holds a tensor for autograd, and lives as long as the graph that needs it."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()


def _activation_bytes(model: Model[Any, Any], shards: Path, batch_size: int) -> int:
    """Return the most memory that the batch and saved activations hold as a backward pass starts, in the last step."""
    saved_tensors: weakref.WeakSet[_SavedTensor] = weakref.WeakSet()
    weight_storages = {tensor.untyped_storage()._cdata for tensor in (*model.parameters(), *model.buffers())}

    def pack(tensor: Tensor) -> _SavedTensor:
        saved = _SavedTensor(tensor)
        if tensor.untyped_storage()._cdata not in weight_storages:
            saved_tensors.add(saved)
        return saved

    step_data = _fake_step_data(model, shards, model.needs(model.steps - 1), batch_size)
    batch = Step(model.train(), _CPU).batch(step_data)
    inputs = [leaf for leaf in tree_leaves(step_data) if isinstance(leaf, Tensor)]
    for scenes in (batch.paired, batch.unpaired, *batch.groups):
        inputs += scenes.values()
    peak = _storage_bytes(inputs)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved.tensor):
        with autocast(_CPU, model.config.precision):
            shared = model(batch)
        for phase in model.phases():
            if phase.stages is not None and step_data.stage not in phase.stages:
                continue
            with autocast(_CPU, model.config.precision):
                terms = phase.terms(shared)
            activations = [saved.tensor for saved in saved_tensors]
            peak = max(peak, _storage_bytes(inputs + activations))
            # This phase's backward pass might free all that has been saved so far.
            del terms
            saved_tensors.clear()
    return peak


def _fake_step_data(model: Model[Any, Any], shards: Path, spec: BatchSpec, batch_size: int) -> StepData:
    """Return one step's data as fake tensors. Their shapes come from loading a real batch of one scene."""
    task = model.task
    with unset_fake_temporarily():
        store = Store(shards, "train", task.size)
        loader = Loader(store, task.selection, augment=model.config.augment, crop=task.crop, batch_size=1, seed=0)
        (single_scene,) = loader.load_steps(lambda _: spec, 0, 1)

    def fake_batch(real: Tensor) -> Tensor:
        return torch.empty(batch_size, *real.shape[1:], dtype=real.dtype)

    step_data: StepData = tree_map_only(Tensor, fake_batch, single_scene)
    backbones = model.backbones()
    for raw_batch in step_data.raw_batches():
        for name in backbones.keys() & raw_batch.values.keys():
            image = task.modalities[name].encode(raw_batch.values[name][:1])
            raw_batch.features[name] = backbones[name](image).expand(batch_size, -1, -1, -1)
    return step_data
