"""Pieces that the networks share."""

from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NormName = Literal["instance", "batch", "none"]
M = TypeVar("M", bound=nn.Module)
_FEW_IMAGES = 3
"""What merged passes make of a batch of one."""


def _normalise_rows(x: Tensor, groups: int, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """Normalise each channel over each of `groups` equal parts of the batch, as a table with a row for each pixel.

    On a CPU this keeps to the quick channels-last kernel. It also avoids wrong gradients: given a single image whose
    gradient is laid out differently, PyTorch's CPU kernels for `batch_norm` and `instance_norm` misread it.
    """
    pixels = x.permute(0, 2, 3, 1)
    rows = pixels.flatten(0, 2)
    parts = [F.batch_norm(part, None, None, weight, bias, True) for part in rows.chunk(groups)]
    return (torch.cat(parts) if groups > 1 else parts[0]).view(pixels.shape).permute(0, 3, 1, 2)


class InstanceNorm(nn.Module):
    """Instance norm with no parameters."""

    def forward(self, x: Tensor) -> Tensor:
        return (
            _normalise_rows(x, len(x)) if self.training and (x.is_cpu or len(x) <= _FEW_IMAGES) else F.instance_norm(x)
        )


class BatchNorm(nn.BatchNorm2d):
    """pix2pix's batch norm. After training it takes each image's own statistics, as pix2pix does in batches of one."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, track_running_stats=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return F.instance_norm(x, weight=self.weight, bias=self.bias)
        return _normalise_rows(x, 1, self.weight, self.bias) if x.is_cpu else super().forward(x)


class RunningNorm(nn.Module):
    """Batch norm that goes by its running statistics after training."""

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim == 4 and x.is_cpu and self.training:  # As rows, for the reasons above.
            pixels = x.permute(0, 2, 3, 1)
            return self.forward(pixels.flatten(0, 2)).view(pixels.shape).permute(0, 3, 1, 2)
        return F.batch_norm(x, self.mean, self.variance, self.weight, self.bias, self.training)


def norm(name: NormName, channels: int) -> nn.Module:
    return InstanceNorm() if name == "instance" else BatchNorm(channels) if name == "batch" else nn.Identity()


def initialise(network: M) -> M:
    """Weights from N(0, 0.02²), around 1 for the scales of norms, and biases at zero."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | BatchNorm):
            nn.init.normal_(layer.weight, 1.0 if isinstance(layer, BatchNorm) else 0.0, 0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network
