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
_MOMENTS = {"adam": 2, "sgd": 1, "muon": 1}
"""The fewest tensors of a weight's size that each optimiser keeps for it."""


class Footprint(NamedTuple):
    """Bytes, for one worker."""

    weights: int
    """With buffers and the optimisers' state."""
    activations: int
    """With the batch. It is 0 for a model whose step cannot run on fake tensors."""


def footprint(config: RunConfig, shards: Path, batch_size: int) -> Footprint:
    """`batch_size` is one worker's share. A `precision` of auto is taken for what this machine's CPU would choose."""
    try:
        # Loading pretrained weights into meta tensors does nothing, of which PyTorch warns.
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"), _MetaWeights():
            model = build_model(MODELS[config.model], config, shards)
    except RuntimeError:  # A user's own model may read the values of its tensors.
        return Footprint(0, 0)
    with _fake_tensors():
        _make_fake(model)
        trained = {p for phase in model.phases() for n in phase.networks for p in model.get_submodule(n).parameters()}
        weights = _bytes([*model.parameters(), *model.buffers()])
        weights += _MOMENTS[config.optimiser] * _bytes(p for p in trained if p.requires_grad)
        try:
            return Footprint(weights, _extrapolated(partial(_activations, model, shards), batch_size))
        except RuntimeError:
            return Footprint(weights, 0)


def _extrapolated(measure: Callable[[int], int], batch_size: int) -> int:
    """Memory grows linearly with the batch. A huge one would be slow to trace, as an image pool takes it in parts."""
    if batch_size <= 2 * _TRACED_BATCH:
        return measure(batch_size)
    small, double = measure(_TRACED_BATCH), measure(2 * _TRACED_BATCH)
    return small + (double - small) * (batch_size - _TRACED_BATCH) // _TRACED_BATCH


class _MetaWeights(TorchFunctionMode):
    """Puts new weights and buffers on the meta device. Unlike `torch.device("meta")`, it lets files be read."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (torch.empty, torch.zeros, torch.ones) and kwargs.get("device") is None:
            kwargs = {**kwargs, "device": "meta"}
        return func(*args, **kwargs)


def _make_fake(model: nn.Module) -> None:
    """Replace its tensors by fake ones on the CPU, where autocast works. Tied weights stay tied."""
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


def _bytes(tensors: Iterable[Tensor]) -> int:
    """Views of one storage count once."""
    storages = [tensor.untyped_storage() for tensor in tensors]
    return sum({storage._cdata: storage.nbytes() for storage in storages}.values())


class _Saved:
    """Holds a tensor for autograd, and lives as long as the graph that needs it."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()


def _activations(model: Model[Any, Any], shards: Path, batch_size: int) -> int:
    """The most that is held at the start of a backward pass, in the last step of training."""
    alive: weakref.WeakSet[_Saved] = weakref.WeakSet()
    own = {tensor.untyped_storage()._cdata for tensor in (*model.parameters(), *model.buffers())}

    def pack(tensor: Tensor) -> _Saved:
        saved = _Saved(tensor)
        if tensor.untyped_storage()._cdata not in own:
            alive.add(saved)
        return saved

    step_data = _feed(model, shards, model.needs(model.steps - 1), batch_size)
    batch = Step(model.train(), _CPU).batch(step_data)
    inputs = [leaf for leaf in tree_leaves(step_data) if isinstance(leaf, Tensor)]
    inputs += [tensor for scenes in (batch.paired, batch.unpaired, *batch.groups) for tensor in scenes.values()]
    peak = _bytes(inputs)
    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved.tensor):
        with autocast(_CPU, model.config.precision):
            shared = model(batch)
        for phase in (phase for phase in model.phases() if phase.stages is None or step_data.stage in phase.stages):
            with autocast(_CPU, model.config.precision):
                terms = phase.terms(shared)
            peak = max(peak, _bytes([*inputs, *(saved.tensor for saved in alive)]))
            # This phase's backward pass might free all that has been saved so far.
            del terms
            alive.clear()
    return peak


def _feed(model: Model[Any, Any], shards: Path, needs: BatchSpec, batch_size: int) -> StepData:
    """A fake batch, shaped like a real one of a single scene."""
    task = model.task
    with unset_fake_temporarily():
        store = Store(shards, "train", task.size)
        loader = Loader(store, task.selection, augment=model.config.augment, crop=task.crop, batch_size=1, seed=0)
        (single,) = loader.load_steps(lambda _: needs, 0, 1)
    step_data: StepData = tree_map_only(
        Tensor, lambda one: torch.empty(batch_size, *one.shape[1:], dtype=one.dtype), single
    )
    for draw in step_data.raw_batches():
        for name in model.backbones().keys() & draw.values.keys():
            features = model.backbones()[name](task.modalities[name].encode(draw.values[name][:1]))
            draw.features[name] = features.expand(batch_size, -1, -1, -1)
    return step_data
