"""What the machine offers: cores, a device, and the precision that it runs fastest."""

import os
from contextlib import AbstractContextManager
from typing import Any, Literal

import torch

from .errors import UserError

DeviceChoice = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "bf16", "float32"]


def cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def pick_device(choice: DeviceChoice = "auto") -> torch.device:
    """Return the device to compute on. `auto` takes a GPU if there is one."""
    if choice == "cuda" and not torch.cuda.is_available():
        raise UserError("the device is set to cuda, but PyTorch finds no GPU; use auto or cpu")
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


def uses_bf16(device: torch.device, precision: Precision = "auto") -> bool:
    """Return whether to compute in bf16. `auto` needs hardware support, as emulated bf16 is slower than float32."""
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def autocast(device: torch.device, precision: Precision = "auto") -> AbstractContextManager[Any]:
    """Return a context that computes in mixed precision if `uses_bf16` says so, and in float32 otherwise."""
    # A CUDA graph must not capture autocast's cache of converted weights.
    cache = device.type != "cuda"
    return torch.autocast(device.type, torch.bfloat16, enabled=uses_bf16(device, precision), cache_enabled=cache)
