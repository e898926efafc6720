"""Checkpoints: safetensors and JSON, with everything that is needed to resume a run exactly."""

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
from .step import Step, parameters_of
from .upgrade import upgrade_from_format_1

FORMAT = 2
PROGRESS = "progress.json"
SHARED = "shared.safetensors"


class TrainingState:
    """Saves and restores the tensors of a run.

    Weights and optimiser states are the same on all ranks, so rank 0 saves them. Each rank saves its own buffers, such
    as image pools and running statistics, and its random state.
    """

    def __init__(self, model: nn.Module, step: Step, copies: Mapping[str, nn.Module], device: torch.device) -> None:
        """`copies` has the copies of the model's networks, by name: the moving average and the best weights."""
        self._step, self._copies, self._device = step, copies, device
        self._weights: dict[str, Tensor] = {}
        self._buffers: dict[str, Tensor] = {}
        for key, tensor in non_frozen_tensors(model).items():
            if isinstance(tensor, nn.Parameter):
                self._weights[f"model/{key}"] = tensor
            else:
                self._buffers[f"model/{key}"] = tensor
        for name, networks in copies.items():
            for key, tensor in non_frozen_tensors(networks).items():
                self._weights[f"{name}/{key}"] = tensor

    def save(self, folder: Path, progress: Mapping[str, Any], rank: int, workers: int) -> None:
        """Write this rank's part. The checkpoint is all ranks' parts in one folder."""
        _write(self._buffers | self._random_state(), _rank_file(folder, rank))
        if rank == 0:
            _write(self._weights | self._optimiser_state(), folder / SHARED)
            write_json(folder / PROGRESS, {"format": FORMAT, "workers": workers, "progress": progress}, indent=None)

    @torch.no_grad()
    def load(self, folder: Path, rank: int) -> dict[str, Any]:
        """Restore the tensors, and return the progress that was saved with them.

        If there are more workers now, each new rank takes a saved rank's buffers, and keeps its own random state.
        """
        description = read_versioned(folder / PROGRESS, FORMAT)
        progress: dict[str, Any] = description["progress"]
        saved_workers = description["workers"]
        try:
            saved = _read(folder / SHARED) | _read(_rank_file(folder, rank % saved_workers))
        except (OSError, SafetensorError) as error:
            raise UserError(f"the checkpoint is damaged: {error}") from None
        if description["format"] == 1:
            upgrade_from_format_1(saved, progress, self._copies["average"])

        for key, tensor in (self._weights | self._buffers).items():
            tensor.copy_(saved[key])
        self._restore_optimiser_state(saved)
        if rank < saved_workers:
            self._restore_random_state(saved)
        return progress

    def _optimiser_state(self) -> dict[str, Tensor]:
        """Return the optimisers' tensors, as `optimiser/<phase index>/<parameter index>/<name>`."""
        tensors = {}
        for phase_index, optimiser in enumerate(self._step.optimisers):
            for parameter_index, state in optimiser.state_dict()["state"].items():
                for name, value in state.items():
                    tensors[f"optimiser/{phase_index}/{parameter_index}/{name}"] = value
        return tensors

    def _restore_optimiser_state(self, saved: Mapping[str, Tensor]) -> None:
        for key, value in saved.items():
            if not key.startswith("optimiser/"):
                continue
            _, phase_index, parameter_index, name = key.split("/")
            optimiser = self._step.optimisers[int(phase_index)]
            parameter = parameters_of(optimiser)[int(parameter_index)]
            # A fused optimiser walks a parameter and its moments in memory order, so their layouts must agree.
            restored = torch.empty_like(parameter) if value.ndim else torch.empty_like(value, device=self._device)
            optimiser.state[parameter][name] = restored.copy_(value)

    def _random_state(self) -> dict[str, Tensor]:
        state = {"random/cpu": torch.get_rng_state()}
        if self._device.type == "cuda":
            state["random/cuda"] = torch.cuda.get_rng_state(self._device)
        return state

    def _restore_random_state(self, saved: Mapping[str, Tensor]) -> None:
        torch.set_rng_state(saved["random/cpu"])
        if self._device.type == "cuda" and "random/cuda" in saved:
            torch.cuda.set_rng_state(saved["random/cuda"], self._device)


def _rank_file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.safetensors"


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    """Return the CRC-32 of the tensors' bytes, in the order of their names."""
    crc = 0
    for key in sorted(tensors):
        crc = zlib.crc32(tensors[key].flatten().view(torch.uint8).numpy().data, crc)
    return str(crc)


def _read(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file, and verify the checksum in its metadata."""
    with safe_open(path, "pt") as file:
        tensors = {key: file.get_tensor(key) for key in file.offset_keys()}
        metadata = file.metadata() or {}
    expected = metadata.get("crc32")
    if expected is None:
        raise SafetensorError(f"{path.name} has no checksum")
    if expected != _checksum(tensors):
        raise SafetensorError(f"{path.name} does not match its checksum")
    return tensors


def _write(tensors: Mapping[str, Tensor], path: Path) -> None:
    """Write a safetensors file, with a checksum in its metadata."""
    tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    try:
        save_file(tensors, path, {"crc32": _checksum(tensors)})
    except SafetensorError as error:
        raise UserError(f"the checkpoint could not be written, and the one before it is kept: {error}") from None
