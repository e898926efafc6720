"""Replay training steps as CUDA graphs, which frees a small batch from the cost of launching each kernel."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..data.loader import StepData
from ..models.base import Terms

_WARM_UP = 3
"""Eager steps of each kind before its capture. They create the optimisers' state and let cuDNN choose its kernels."""


def to_device(step_data: StepData, device: torch.device) -> StepData:
    if device.type == "cpu":
        return step_data
    moved: StepData = tree_map_only(
        Tensor, lambda tensor: tensor.pin_memory().to(device, non_blocking=True) if tensor.is_cpu else tensor, step_data
    )
    return moved


def kind_of(step_data: StepData) -> Hashable:
    return (
        step_data.stage,
        len(step_data.paired),
        len(step_data.unpaired),
        *(tuple(draw.values) for draw in step_data.groups),
    )


def _tensors(step_data: StepData) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(step_data) if isinstance(leaf, Tensor)]


class _Graph(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    terms: Terms


class CapturedStep:
    """Stands in for a step, with one graph for each kind of feed. Its terms hold only until the next call."""

    def __init__(self, step: Callable[[StepData], Terms]) -> None:
        self._step = step
        # The graphs share their memory: they never run together, and none needs what another left.
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}
        self._failed = False

    def __call__(self, step_data: StepData) -> Terms:
        kind = kind_of(step_data)
        self._calls[kind] += 1
        if self._calls[kind] == _WARM_UP + 1 and not self._failed:
            self._capture(kind, step_data)
        if (captured := self._graphs.get(kind)) is None:
            return self._eager(step_data)
        torch._foreach_copy_(captured.inputs, _tensors(step_data))
        captured.graph.replay()
        return captured.terms

    def _eager(self, step_data: StepData) -> Terms:
        """Run on the stream that captures, since autograd ties each parameter to the stream of its first use."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            terms = self._step(step_data)
        torch.cuda.current_stream().wait_stream(self._stream)
        return terms

    def _capture(self, kind: Hashable, step_data: StepData) -> None:
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[torch.cuda.current_device()]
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
            self._graphs.clear()  # They draw on the state that is being replaced.
            generator.graphsafe_set_state(random_state)
            cause = str(error.__context__ or error).strip().partition("\n")[0]
            warnings.warn(f"Training goes on without CUDA graphs, and more slowly: {cause}", stacklevel=1)
        else:
            self._graphs[kind] = _Graph(graph, _tensors(step_data), terms)
