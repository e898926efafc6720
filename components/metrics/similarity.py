"""Metrics that compare a picture with its truth beyond the pixel: SSIM and LPIPS. Each gives one number per image."""

from collections.abc import Collection
from importlib.metadata import distribution

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..backbones.pretrained import Frozen, Vgg, imagenet_normalise
from ..backbones.weights import VGG16
from ..evaluation.scoring import Comparison
from ..hardware import autocast

COMPARISONS = ("ssim", "lpips")
_SMALLEST_VGG_SIDE = 16
"""It halves an image four times before its last block."""


def _spatial_mean(maps: Tensor, weights: Tensor | None) -> Tensor:
    """From (N, C, h, w) to (N, C). `weights` is (N, 1, H, W), at any resolution."""
    if weights is None:
        return maps.mean((2, 3))
    weights = F.adaptive_avg_pool2d(weights.to(maps.dtype), (maps.shape[2], maps.shape[3]))
    return (maps * weights).sum((2, 3)) / weights.sum((2, 3))


def ssim(prediction: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
    """For encoded images, over all their channels. `weights` (N, 1, H, W) says how much each pixel counts."""
    from torchmetrics.functional.image import structural_similarity_index_measure

    _, maps = structural_similarity_index_measure(
        (prediction + 1) / 2, (truth + 1) / 2, data_range=1.0, reduction="none", return_full_image=True
    )
    return _spatial_mean(maps, weights).mean(1)


class Lpips(Frozen):
    """LPIPS 0.1 on VGG16, for RGB in [-1, 1]. Its channel weights are the ones that torchmetrics ships."""

    def __init__(self) -> None:
        super().__init__()
        self.vgg = Vgg(VGG16, position=-1)
        path = str(distribution("torchmetrics").locate_file("torchmetrics/functional/image/lpips_models/vgg.pth"))
        state = torch.load(path, map_location="cpu", weights_only=True)
        self.weights = nn.ParameterList(state[f"lin{layer}.model.1.weight"] for layer in range(5))
        self.freeze()

    def forward(self, prediction: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
        """`weights` (N, 1, H, W) says how much each pixel counts."""
        images = imagenet_normalise(torch.cat([prediction, truth]))
        if min(images.shape[2:]) < _SMALLEST_VGG_SIDE:
            images = F.interpolate(images, [max(side, _SMALLEST_VGG_SIDE) for side in images.shape[2:]])
        images = images.to(torch.float32, memory_format=torch.channels_last)
        with autocast(images.device):
            layers = self.vgg(images)
        distances = []
        for weight, features in zip(self.weights, layers, strict=True):
            ours, theirs = F.normalize(features.to(weight.dtype), dim=1).chunk(2)
            distances.append(_spatial_mean((ours - theirs).square(), weights) @ weight.flatten())
        return torch.stack(distances).sum(0)


def comparisons(names: Collection[str], device: torch.device) -> dict[str, Comparison]:
    """Those of SSIM and LPIPS that are named."""
    found: dict[str, Comparison] = {}
    if "ssim" in names:
        found["ssim"] = lambda _, prediction, truth, weights: ssim(prediction, truth, weights)
    if "lpips" in names:
        lpips = Lpips().to(device)
        found["lpips"] = lambda kind, prediction, truth, weights: lpips(kind.rgb(prediction), kind.rgb(truth), weights)
    return found
