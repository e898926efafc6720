"""The layer that brings a frozen backbone's features into a trained network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..modalities.base import full_precision
from .config import BackboneConfig
from .frozen import FrozenBackbone, SceneFeatures


class BackboneAdapter(nn.Module):
    """Projects a backbone's features to `width` channels, and adds them to one level of a network."""

    def __init__(self, config: BackboneConfig, width: int) -> None:
        super().__init__()
        self.backbone = FrozenBackbone(config)
        self.project = nn.Conv2d(self.backbone.channels, width, 1)

    def forward(self, level: Tensor, images: Tensor, features: SceneFeatures | None, dropout: float) -> Tensor:
        """Return `level` (N, width, h, w) plus the features of the network's input, `images`.

        Training passes cached `features` of the whole scenes, which are resampled to follow each augmented crop.
        Without them the backbone runs on `images`. `dropout` is the share of feature channels to drop.
        """
        maps = self.backbone(images) if features is None else features.maps
        maps = self.project(F.dropout2d(maps, dropout).to(images.dtype))
        if features is None:
            return level + F.interpolate(maps, level.shape[2:], mode="bilinear")

        maps = full_precision(maps)
        with torch.autocast(maps.device.type, enabled=False):
            grid = F.affine_grid(features.warp.to(maps.dtype), list(level.shape), align_corners=False)
            warped = F.grid_sample(maps, grid, padding_mode="reflection", align_corners=False)
        return level + warped.to(level.dtype, memory_format=torch.channels_last)
