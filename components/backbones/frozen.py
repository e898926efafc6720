"""A frozen backbone with a cache of its features, which cost far more than the networks that use them."""

import copy
import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ..hardware import uses_bf16
from .config import BackboneConfig
from .pretrained import Frozen
from .timm_networks import FeatureExtractor

_MOST_TOKENS_UNFUSED = 3000
"""Plain attention takes memory by the square of the number of tokens."""


class SceneFeatures(NamedTuple):
    """A backbone's features of whole scenes, for a batch of augmented crops of those scenes."""

    maps: Tensor
    """(N, C, rows, columns), before any augmentation."""
    warp: Tensor
    """(N, 2, 3): the affine map from each crop's coordinates to its scene's."""


class FrozenBackbone(Frozen):
    """Computes and caches the feature maps of images. No gradient ever passes through it."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self.extractor = FeatureExtractor(config.name, config.zoom)
        self.channels = self.extractor.level.channels
        self.cache: dict[Hashable, Tensor] = {}
        """The cached features, each (rows, columns, C) in bfloat16."""
        self.cache_bytes_left = 0
        """How many more bytes of features it may cache."""
        self.freeze()

    def __deepcopy__(self, memo: Any) -> Self:
        """Copies of a network, such as its moving average, share one backbone and one cache."""
        return self

    def forward(self, images: Tensor) -> Tensor:
        """From images (N, 1 or 3, H, W) in [-1, 1] to features (N, C, rows, columns), cached by content."""
        uses_cache = self.cache_bytes_left or self.cache
        keys = [_content_hash(image) if uses_cache else None for image in images]
        return self.cached_features(keys, lambda position: images[position])

    @torch.no_grad()
    def cached_features(self, keys: Sequence[Hashable], image_at: Callable[[int], Tensor]) -> Tensor:
        """Return features (N, C, rows, columns) for `keys`, on the backbone's device.

        For a key that is not cached, `image_at` gives the image from the key's position in `keys`.
        Images go through one at a time, so that an image's features are the same in any batch.
        """
        batch = []
        for position, key in enumerate(keys):
            features = self.cache.get(key)
            if features is None:
                features = self._extract(image_at(position))
                if features.nbytes <= self.cache_bytes_left:
                    self.cache_bytes_left -= features.nbytes
                    self.cache[key] = features
            batch.append(features)
        return torch.stack(batch).permute(0, 3, 1, 2)

    def _extract(self, image: Tensor) -> Tensor:
        """From one image (1 or 3, H, W) to its features (rows, columns, C), in bfloat16."""
        weight = next(self.parameters())
        device = weight.device
        dtype = torch.bfloat16 if uses_bf16(device) else torch.float32
        if weight.dtype != dtype:
            self.extractor.to(dtype)
        images = image[None].to(device, torch.float32)

        # A CPU's fused attention has no quick bfloat16 kernel.
        plain_is_quicker = device.type == "cpu" and dtype == torch.bfloat16
        tokens = math.prod(self.extractor.feature_map_size(images))
        self.extractor.set_fused_attention(not plain_is_quicker or tokens > _MOST_TOKENS_UNFUSED)

        with torch.autocast(device.type, enabled=False):
            features: Tensor = self.extractor(images)[0]
        return features.permute(1, 2, 0).to(torch.bfloat16).contiguous()

    def exportable_copy(self) -> nn.Module:
        """Return a copy that can be exported: in float32, for a whole batch at once, with no cache."""
        extractor = copy.deepcopy(self.extractor).float()
        extractor.set_fused_attention(True)
        return extractor


def _content_hash(image: Tensor) -> bytes:
    return hashlib.sha256(repr(image.shape).encode() + image.cpu().numpy().tobytes()).digest()


def load_pretrained_backbone(network: nn.Module) -> FrozenBackbone:
    """Load the pretrained weights into a new network's backbone, and return it. A saved model brings its own."""
    backbone = next(part for part in network.modules() if isinstance(part, FrozenBackbone))
    backbone.extractor.load_pretrained()
    return backbone
