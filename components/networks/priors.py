"""Distributions of latent vectors. They only need to be sampled."""

import math
from typing import Literal

import torch
from torch import Tensor

Prior = Literal["gaussian", "uniform", "ring", "swiss_roll"]
PLANAR = ("ring", "swiss_roll")
"""These are curves, and each two dimensions of a vector lie on one."""


def sample(prior: Prior, count: int, latent: int, device: torch.device, rng: torch.Generator | None = None) -> Tensor:
    normal = torch.randn(count, latent, device=device, generator=rng)
    if prior == "gaussian":
        return normal
    if prior == "uniform":
        return torch.erf(normal / math.sqrt(2))
    along = torch.rand(count, latent // 2, device=device, generator=rng)
    turns = along if prior == "ring" else (0.25 + 3.75 * along).sqrt()
    radius = 1.5 if prior == "ring" else turns
    curve = torch.stack([radius * (2 * math.pi * turns).cos(), radius * (2 * math.pi * turns).sin()], 2)
    return curve.flatten(1) + 0.1 * normal
