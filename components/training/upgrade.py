"""Upgrades of checkpoints that earlier releases wrote: one function for each old format."""

import re
from typing import Any

from torch import Tensor, nn

_RENAMED_SINCE_FORMAT_1 = {
    r"^model/tutors\.(to_[xy])\.critic\.": r"model/discriminators.\1.",
    r"^model/guessers\.(to_[xy])\.wanted$": r"model/pseudo_labellers.\1.real_mean",
    r"^model/guessers\.(to_[xy])\.given$": r"model/pseudo_labellers.\1.predicted_mean",
    r"\.sight\.project\.": ".adapter.project.",
}
"""Patterns of old tensor names, and their replacements. Optimiser state goes by position, which has not changed."""


def upgrade_from_format_1(tensors: dict[str, Tensor], progress: dict[str, Any], average: nn.Module) -> None:
    """Bring a checkpoint to format 2, in place. `average` holds the run's averaged networks, by route."""
    _rename_tensors(tensors)
    _copy_shared_best_weights(tensors, average)
    _record_best_step_by_route(progress, average)


def _rename_tensors(tensors: dict[str, Tensor]) -> None:
    for pattern, replacement in _RENAMED_SINCE_FORMAT_1.items():
        for name in list(tensors):
            tensors[re.sub(pattern, replacement, name)] = tensors.pop(name)


def _copy_shared_best_weights(tensors: dict[str, Tensor], average: nn.Module) -> None:
    """Give each route its own entries for the best weights.

    Format 1 stored a part that routes share under the first route's name alone, as `average` still does.
    """
    parameters = average.named_parameters(remove_duplicate=False)
    buffers = average.named_buffers(remove_duplicate=False)
    first_names: dict[int, str] = {}
    for name, tensor in [*parameters, *buffers]:
        first_name = first_names.setdefault(id(tensor), name)
        if f"best/{first_name}" in tensors:
            tensors[f"best/{name}"] = tensors[f"best/{first_name}"]


def _record_best_step_by_route(progress: dict[str, Any], average: nn.Module) -> None:
    """Format 1 kept all routes' best weights from one step, and knew only one route's score."""
    step = progress.pop("best_step")
    del progress["best_score"]
    progress["best"] = {route: (step, None) for route, _ in average.named_children()}
    progress["best_unscored"] = step is not None
