"""SSIM and LPIPS: metrics that compare an image with its truth by local structure. Each gives a score per image."""

from importlib.metadata import distribution

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..backbones.pretrained import Frozen, Vgg, imagenet_normalise
from ..backbones.weights import LPIPS_BACKBONE
from ..hardware import autocast
from ..modalities import Modality
from .metric import Comparison

_VGG_BLOCKS = 5
_SMALLEST_VGG_SIDE = 16
"""VGG halves an image four times before its last block."""
_LPIPS_CHANNEL_WEIGHTS = "torchmetrics/functional/image/lpips_models/vgg.pth"


def _spatial_mean(maps: Tensor, weights: Tensor | None) -> Tensor:
    """Average maps (N, C, h, w) into (N, C), under pixel weights (N, 1, H, W) of any resolution."""
    if weights is None:
        return maps.mean((2, 3))
    weights = F.adaptive_avg_pool2d(weights.to(maps.dtype), (maps.shape[2], maps.shape[3]))
    return (maps * weights).sum((2, 3)) / weights.sum((2, 3))


def ssim(prediction: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the SSIM (N,) of encoded images, over all their channels, under pixel weights (N, 1, H, W)."""
    from torchmetrics.functional.image import structural_similarity_index_measure

    _, maps = structural_similarity_index_measure(
        (prediction + 1) / 2, (truth + 1) / 2, data_range=1.0, reduction="none", return_full_image=True
    )
    return _spatial_mean(maps, weights).mean(1)


class Lpips(Frozen):
    """LPIPS 0.1 on VGG, with the channel weights that torchmetrics ships."""

    def __init__(self) -> None:
        super().__init__()
        self.vgg = Vgg(LPIPS_BACKBONE, position=-1)
        path = str(distribution("torchmetrics").locate_file(_LPIPS_CHANNEL_WEIGHTS))
        state = torch.load(path, map_location="cpu", weights_only=True)
        self.weights = nn.ParameterList(state[f"lin{block}.model.1.weight"] for block in range(_VGG_BLOCKS))
        self.freeze()

    def forward(self, prediction: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the distance (N,) between RGB images in [-1, 1], under pixel weights (N, 1, H, W)."""
        images = imagenet_normalise(torch.cat([prediction, truth]))
        if min(images.shape[2:]) < _SMALLEST_VGG_SIDE:
            images = F.interpolate(images, [max(side, _SMALLEST_VGG_SIDE) for side in images.shape[2:]])
        images = images.to(torch.float32, memory_format=torch.channels_last)
        with autocast(images.device):
            blocks = self.vgg(images)
        distances = []
        for channel_weights, features in zip(self.weights, blocks, strict=True):
            predicted, true = F.normalize(features.to(channel_weights.dtype), dim=1).chunk(2)
            distances.append(_spatial_mean((predicted - true).square(), weights) @ channel_weights.flatten())
        return torch.stack(distances).sum(0)


def load_ssim(device: torch.device) -> Comparison:
    """Return SSIM as the table of metrics takes it."""

    def compare(modality: Modality, prediction: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        return ssim(prediction, truth, weights)

    return compare


def load_lpips(device: torch.device) -> Comparison:
    """Load LPIPS onto a device, and return it as the table of metrics takes it."""
    lpips = Lpips().to(device)

    def compare(modality: Modality, prediction: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
        return lpips(modality.rgb(prediction), modality.rgb(truth), weights)

    return compare
