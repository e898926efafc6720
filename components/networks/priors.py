"""Prior distributions of latent vectors. Models only sample them, so they need no density."""

import math
from typing import Literal

import torch
from torch import Tensor

Prior = Literal["gaussian", "uniform", "ring", "swiss_roll"]
PLANAR = ("ring", "swiss_roll")
"""The priors that are curves in a plane. Each consecutive two dimensions of a vector are a point near the curve."""

_RING_RADIUS = 1.5
_ROLL_FIRST_TURN = 0.5
_ROLL_LAST_TURN = 2.0
_CURVE_NOISE_STD = 0.1


def sample(prior: Prior, count: int, latent: int, device: torch.device, rng: torch.Generator | None = None) -> Tensor:
    """Sample (count, latent) vectors from the prior."""
    normal = torch.randn(count, latent, device=device, generator=rng)
    if prior == "gaussian":
        return normal
    if prior == "uniform":
        return torch.erf(normal / math.sqrt(2))  # The Gaussian's CDF, scaled to (-1, 1).

    position = torch.rand(count, latent // 2, device=device, generator=rng)
    radius: Tensor | float
    if prior == "ring":
        turns = position
        radius = _RING_RADIUS
    else:
        # A spiral's length grows about as its turns squared, so the root spreads the points evenly along it.
        turns = (_ROLL_FIRST_TURN**2 + (_ROLL_LAST_TURN**2 - _ROLL_FIRST_TURN**2) * position).sqrt()
        radius = turns
    angle = 2 * math.pi * turns
    points = torch.stack([radius * angle.cos(), radius * angle.sin()], 2)
    return points.flatten(1) + _CURVE_NOISE_STD * normal
