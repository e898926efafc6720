"""Normalisation layers, weight initialisation and constants that the networks share."""

from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NormName = Literal["instance", "batch", "none"]
Network = TypeVar("Network", bound=nn.Module)

LEAKY_SLOPE = 0.2
"""The negative slope of leaky ReLUs, as in DCGAN."""
_INIT_STD = 0.02
_MAX_WIDTH_FACTOR = 8
_SMALL_BATCH = 3
"""The most images that a batch of one becomes when `Model.at_once` concatenates a network's inputs."""


def doubling_widths(width: int, count: int) -> list[int]:
    """Return the channels of `count` levels. They start at `width` and double, up to eight times `width`."""
    return [width * min(2**level, _MAX_WIDTH_FACTOR) for level in range(count)]


def _normalise_as_rows(x: Tensor, groups: int, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """Normalise each channel of `x` (N, C, H, W) within each of `groups` equal parts of the batch.

    The kernel is given an (N·H·W, C) matrix, for two reasons. On a CPU that keeps to the fast channels-last kernel.
    It also avoids wrong gradients: given a single image whose gradient has another memory layout, PyTorch's CPU
    kernels for `batch_norm` and `instance_norm` misread it.
    """
    channels_last = x.permute(0, 2, 3, 1)
    rows = channels_last.flatten(0, 2)
    parts = [F.batch_norm(part, None, None, weight, bias, training=True) for part in rows.chunk(groups)]
    normalised = torch.cat(parts) if groups > 1 else parts[0]
    return normalised.view(channels_last.shape).permute(0, 3, 1, 2)


class InstanceNorm(nn.Module):
    """Instance norm with no parameters."""

    def forward(self, x: Tensor) -> Tensor:
        if self.training and (x.is_cpu or len(x) <= _SMALL_BATCH):
            return _normalise_as_rows(x, groups=len(x))
        return F.instance_norm(x)


class BatchNorm(nn.BatchNorm2d):
    """pix2pix's batch norm, which keeps no running statistics.

    In evaluation mode it uses each image's own statistics, as pix2pix does with its batches of one.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(channels, track_running_stats=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return F.instance_norm(x, weight=self.weight, bias=self.bias)
        if x.is_cpu:
            return _normalise_as_rows(x, groups=1, weight=self.weight, bias=self.bias)
        return super().forward(x)


class RunningNorm(nn.Module):
    """Ordinary batch norm over (N, C, H, W) or (N, C), which uses its running statistics in evaluation mode."""

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 4 and x.is_cpu and self.training:
            # As an (N·H·W, C) matrix, for the reasons given in `_normalise_as_rows`.
            channels_last = x.permute(0, 2, 3, 1)
            normalised = self.forward(channels_last.flatten(0, 2))
            return normalised.view(channels_last.shape).permute(0, 3, 1, 2)
        return F.batch_norm(x, self.mean, self.variance, self.weight, self.bias, self.training)


def norm(name: NormName, channels: int) -> nn.Module:
    """Build the normalisation layer that a network's `norm` setting names."""
    if name == "instance":
        return InstanceNorm()
    if name == "batch":
        return BatchNorm(channels)
    return nn.Identity()


def initialise(network: Network) -> Network:
    """Apply DCGAN's initialisation in place, and return the network.

    Kernels are sampled from N(0, 0.02²) and the scales of `BatchNorm` from N(1, 0.02²). Their biases are zero.
    """
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | BatchNorm):
            mean = 1.0 if isinstance(layer, BatchNorm) else 0.0
            nn.init.normal_(layer.weight, mean, _INIT_STD)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network
