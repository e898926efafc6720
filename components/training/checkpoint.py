"""Checkpoints: safetensors and JSON, holding all that it takes to go on exactly where training stopped."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ..backbones.pretrained import non_frozen_tensors
from ..errors import UserError
from ..stored import read_versioned, write_json
from .step import Step

FORMAT = 2
PROGRESS, SHARED = "progress.json", "shared.safetensors"


class State:
    """The tensors of a run. Weights and optimisers are the same on all ranks; pools and random state are each's own."""

    def __init__(self, model: nn.Module, step: Step, copies: Mapping[str, nn.Module], device: torch.device) -> None:
        own = {f"model/{key}": tensor for key, tensor in non_frozen_tensors(model).items()}
        self._weights: dict[str, Tensor] = {
            key: tensor for key, tensor in own.items() if isinstance(tensor, nn.Parameter)
        }
        self._buffers = {key: tensor for key, tensor in own.items() if key not in self._weights}
        self._weights |= {
            f"{name}/{k}": v for name, copy in copies.items() for k, v in non_frozen_tensors(copy).items()
        }
        self._step, self._copies, self._device = step, copies, device

    def save(self, folder: Path, progress: Mapping[str, Any], rank: int, workers: int) -> None:
        """Write this rank's part. The checkpoint is all ranks' parts in one folder."""
        random = {"random/cpu": torch.get_rng_state()}
        if self._device.type == "cuda":
            random["random/cuda"] = torch.cuda.get_rng_state(self._device)
        _write(self._buffers | random, folder / f"rank-{rank}.safetensors")
        if rank == 0:
            moments = {
                f"optimiser/{number}/{index}/{name}": value
                for number, optimiser in enumerate(self._step.optimisers)
                for index, state in optimiser.state_dict()["state"].items()
                for name, value in state.items()
            }
            _write({**self._weights, **moments}, folder / SHARED)
            write_json(folder / PROGRESS, {"format": FORMAT, "workers": workers, "progress": progress}, indent=None)

    @torch.no_grad()
    def load(self, folder: Path, rank: int) -> dict[str, Any]:
        """Restore the tensors, and return the progress that was saved with them."""
        description = read_versioned(folder / PROGRESS, FORMAT)
        try:
            saved = _read(folder / SHARED) | _read(folder / f"rank-{rank % description['workers']}.safetensors")
        except (OSError, SafetensorError) as error:
            raise UserError(f"the checkpoint is damaged: {error}") from None
        if description["format"] == 1:
            _upgrade_from_format_1(saved, description["progress"], self._copies["average"])
        for key, tensor in {**self._weights, **self._buffers}.items():
            tensor.copy_(saved[key])
        for key, value in saved.items():
            if key.startswith("optimiser/"):
                _, number, index, name = key.split("/")
                optimiser = self._step.optimisers[int(number)]
                parameter = [p for group in optimiser.param_groups for p in group["params"]][int(index)]
                # A fused optimiser walks a parameter and its moments in memory order, so their layouts must agree.
                like = torch.empty_like(parameter) if value.ndim else torch.empty_like(value, device=self._device)
                optimiser.state[parameter][name] = like.copy_(value)
        if rank < description["workers"]:
            torch.set_rng_state(saved["random/cpu"])
            if self._device.type == "cuda" and "random/cuda" in saved:
                torch.cuda.set_rng_state(saved["random/cuda"], self._device)
        progress: dict[str, Any] = description["progress"]
        return progress


def _upgrade_from_format_1(tensors: dict[str, Tensor], progress: dict[str, Any], average: nn.Module) -> None:
    """Bring a checkpoint to format 2, in place.

    Format 1 kept all routes' best weights from one step, and knew one route's score. It stored a part that routes
    share under the first route's name alone, as the running `average` still does.
    """
    first_names: dict[int, str] = {}
    for name, tensor in [
        *average.named_parameters(remove_duplicate=False),
        *average.named_buffers(remove_duplicate=False),
    ]:
        if (stored := tensors.get(f"best/{first_names.setdefault(id(tensor), name)}")) is not None:
            tensors[f"best/{name}"] = stored
    step = progress.pop("best_step")
    del progress["best_score"]
    progress["best"] = {route: (step, None) for route, _ in average.named_children()}
    progress["best_unscored"] = step is not None


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    total = 0
    for key in sorted(tensors):
        total = zlib.crc32(tensors[key].flatten().view(torch.uint8).numpy().data, total)
    return str(total)


def _read(path: Path) -> dict[str, Tensor]:
    with safe_open(path, "pt") as file:
        tensors, expected = (
            {key: file.get_tensor(key) for key in file.offset_keys()},
            (file.metadata() or {}).get("crc32"),
        )
    if expected is None:
        raise SafetensorError(f"{path.name} has no checksum")
    if expected != _checksum(tensors):
        raise SafetensorError(f"{path.name} does not match its checksum")
    return tensors


def _write(tensors: Mapping[str, Tensor], path: Path) -> None:
    tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    try:
        save_file(tensors, path, {"crc32": _checksum(tensors)})
    except SafetensorError as error:
        raise UserError(f"the checkpoint could not be written, and the one before it is kept: {error}") from None
