"""Replay training steps as CUDA graphs, which saves the kernel launches that dominate a step with a small batch."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..data.loader import StepData
from ..models.base import Terms

_WARM_UP_STEPS = 3
"""Eager steps of each kind before its capture. They create the optimisers' state and let cuDNN choose its kernels."""


def to_device(step_data: StepData, device: torch.device) -> StepData:
    """Start copying a step's tensors to the device, without waiting for the copies."""
    if device.type == "cpu":
        return step_data

    def move(tensor: Tensor) -> Tensor:
        return tensor.pin_memory().to(device, non_blocking=True) if tensor.is_cpu else tensor

    moved: StepData = tree_map_only(Tensor, move, step_data)
    return moved


def kind_of(step_data: StepData) -> Hashable:
    """Return a key that is equal for steps that run the same operations on the same shapes, and can share a graph."""
    group_modalities = [tuple(raw_batch.values) for raw_batch in step_data.groups]
    return step_data.stage, len(step_data.paired), len(step_data.unpaired), *group_modalities


def _tensors(step_data: StepData) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(step_data) if isinstance(leaf, Tensor)]


class _Graph(NamedTuple):
    """A captured step, the tensors that each replay reads, and the loss terms that it writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    terms: Terms


class CapturedStep:
    """Wraps a step, with one CUDA graph for each kind of step. The next call overwrites the terms that it returns."""

    def __init__(self, step: Callable[[StepData], Terms]) -> None:
        self._step = step
        self._stream = torch.cuda.Stream()
        # The graphs share one memory pool: they never run at the same time, and none reads another's tensors.
        self._pool = torch.cuda.graph_pool_handle()
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}
        self._failed = False

    def __call__(self, step_data: StepData) -> Terms:
        kind = kind_of(step_data)
        self._calls[kind] += 1
        if self._calls[kind] == _WARM_UP_STEPS + 1 and not self._failed:
            self._capture(kind, step_data)
        captured = self._graphs.get(kind)
        if captured is None:
            return self._eager(step_data)
        torch._foreach_copy_(captured.inputs, _tensors(step_data))
        captured.graph.replay()
        return captured.terms

    def _eager(self, step_data: StepData) -> Terms:
        """Run without a graph. It uses the capture stream, as autograd ties a parameter to its first stream."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            terms = self._step(step_data)
        torch.cuda.current_stream().wait_stream(self._stream)
        return terms

    def _capture(self, kind: Hashable, step_data: StepData) -> None:
        """Record a graph for this kind of step. If that fails, warn, and run all later steps eagerly."""
        graph = torch.cuda.CUDAGraph()
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        random_state = generator.clone_state()
        try:
            # A capture that fails neither leaves its stream nor frees the generator, so both are put back here.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, self._pool, stream=self._stream, capture_error_mode="thread_local"),
            ):
                terms = self._step(step_data)
        except RuntimeError as error:
            self._failed = True
            self._graphs.clear()  # They use the generator state that is being replaced.
            generator.graphsafe_set_state(random_state)
            cause = str(error.__context__ or error).strip().partition("\n")[0]
            warnings.warn(f"Training goes on without CUDA graphs, and more slowly: {cause}", stacklevel=1)
        else:
            self._graphs[kind] = _Graph(graph, _tensors(step_data), terms)
