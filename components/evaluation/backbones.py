"""The frozen networks that look at pictures for the judge, FID and KID. Training never sees them."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backbones.pretrained import imagenet_normalise
from ..backbones.timm_networks import timm_network
from ..backbones.weights import DINOV2, INCEPTION
from ..hardware import autocast

_DINO_SIDE, _INCEPTION_SIDE = 224, 299


class Backbones:
    """Each network is loaded when first used, and takes RGB in [-1, 1] of any size."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def _load(self, name: str, **options: Any) -> Any:
        return timm_network(name, num_classes=0, **options).eval().to(self.device, memory_format=torch.channels_last)

    @cached_property
    def _dino(self) -> Any:
        return self._load(DINOV2, img_size=_DINO_SIDE)

    @cached_property
    def _inception(self) -> Any:
        return self._load(INCEPTION)

    def _resized(self, rgb: Tensor, side: int) -> Tensor:
        resized = F.interpolate(rgb.to(self.device), (side, side), mode="bilinear", antialias=True)
        return resized.contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def dino(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """The class token (batch × 384), and the patch tokens (batch × 16 × 16 × 384)."""
        network = self._dino
        with autocast(self.device):
            tokens = network.forward_features(imagenet_normalise(self._resized(rgb, _DINO_SIDE))).float()
        return tokens[:, 0].clone(), tokens[:, 1:].unflatten(1, network.patch_embed.grid_size)

    @torch.no_grad()
    def inception(self, rgb: Tensor) -> Tensor:
        """The pooled features (batch × 2048)."""
        network = self._inception
        with autocast(self.device):
            features: Tensor = network(self._resized(rgb, _INCEPTION_SIDE))
        return features.float()
