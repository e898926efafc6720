"""The fixed backbones behind the judge, FID, KID and `suggest`. No loss is ever computed on them."""

from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..hardware import autocast
from .timm_networks import normalise_for, timm_network
from .weights import FID_BACKBONE, JUDGE_BACKBONE

_JUDGE_SIDE = 224
_FID_SIDE = 299


class Backbones:
    """Extracts features from RGB images (N, 3, H, W) in [-1, 1], of any size. Each network loads on first use."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def _load(self, name: str, **options: Any) -> Any:
        network = timm_network(name, num_classes=0, **options).eval()
        return network.to(self.device, memory_format=torch.channels_last)

    @cached_property
    def _judge_network(self) -> Any:
        return self._load(JUDGE_BACKBONE, img_size=_JUDGE_SIDE)

    @cached_property
    def _fid_network(self) -> Any:
        return self._load(FID_BACKBONE)

    def _resized(self, rgb: Tensor, side: int) -> Tensor:
        resized = F.interpolate(rgb.to(self.device), (side, side), mode="bilinear", antialias=True)
        return resized.contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def tokens(self, rgb: Tensor) -> tuple[Tensor, Tensor]:
        """Return the class token (N, C) and the patch tokens (N, rows, columns, C) of `JUDGE_BACKBONE`."""
        network = self._judge_network
        with autocast(self.device):
            images = normalise_for(network, self._resized(rgb, _JUDGE_SIDE))
            tokens = network.forward_features(images).float()
        class_token = tokens[:, 0].clone()  # A view would keep all the patch tokens in memory.
        patch_tokens = tokens[:, network.num_prefix_tokens :].unflatten(1, network.patch_embed.grid_size)
        return class_token, patch_tokens

    @torch.no_grad()
    def pooled(self, rgb: Tensor) -> Tensor:
        """Return the globally pooled features (N, C) of `FID_BACKBONE`."""
        network = self._fid_network
        with autocast(self.device):
            features: Tensor = network(normalise_for(network, self._resized(rgb, _FID_SIDE)))
        return features.float()
