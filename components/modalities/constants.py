"""Small constant tensors, cached on each device, because a step captured as a CUDA graph cannot copy from the host."""

from functools import cache
from typing import Any

import torch
from torch import Tensor


@cache
def constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Return these numbers, which may be nested, as a float32 tensor. Callers share it, and must not change it."""
    with torch.inference_mode(False):  # Autograd could not use a tensor that was made in inference mode.
        return torch.tensor(values, dtype=torch.float32, device=device)
