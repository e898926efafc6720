"""Frozen DINOv2 features of an input picture. They cost far more than the networks on top, so they are remembered."""

import copy
import hashlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from ..hardware import uses_bf16
from ..modalities.base import full_precision
from .pretrained import Frozen, imagenet_normalise
from .weights import DINOV2, fetch

_PATCH, _CHANNELS, _MOST_UNFUSED = 14, 384, 3000


class Features(NamedTuple):
    """A lens's view of whole scenes, and the affine maps from a batch's crops to those scenes."""

    maps: Tensor
    warp: Tensor


class FrozenBackbone(Frozen):
    """Enlarges a picture by `zoom`, and gives a vector for each patch. No gradient ever passes through it."""

    def __init__(self, zoom: float) -> None:
        import timm

        super().__init__()
        self.zoom = zoom
        with torch.device("meta"):
            network = timm.create_model(DINOV2.removeprefix("timm/"), num_classes=0)
        self.network: Any = network.to(torch.bfloat16).to_empty(device="cpu")
        self.memory: dict[Hashable, Tensor] = {}
        self.budget = 0
        """How many more bytes of features it may keep."""
        self.freeze()

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def forward(self, pictures: Tensor) -> Tensor:
        remembering = self.budget or self.memory
        keys = [_content(picture) if remembering else None for picture in pictures]
        return self.recall(keys, pictures.__getitem__)

    @torch.no_grad()
    def recall(self, keys: Sequence[Hashable], picture: Callable[[int], Tensor]) -> Tensor:
        """A batch of features on the lens's device. `picture` gives the picture of a key that is new, by position.

        They go one at a time, so that a picture's features are the same in any batch.
        """
        batch = []
        for position, key in enumerate(keys):
            if (features := self.memory.get(key)) is None:
                features = self._look(picture(position))
                if features.nbytes <= self.budget:
                    self.budget -= features.nbytes
                    self.memory[key] = features
            batch.append(features)
        return torch.stack(batch).permute(0, 3, 1, 2)

    def _look(self, picture: Tensor) -> Tensor:
        device = self.network.cls_token.device
        dtype = torch.bfloat16 if uses_bf16(device) else torch.float32
        if self.network.cls_token.dtype != dtype:
            self.network.to(dtype)
        # A CPU's fused attention has no quick bf16 kernel, and the plain one takes memory by the square of the patches.
        patches = picture[0].numel() * (self.zoom / _PATCH) ** 2
        _fuse_attention(self.network, device.type != "cpu" or dtype != torch.bfloat16 or patches > _MOST_UNFUSED)
        with torch.autocast(device.type, enabled=False):
            return _patches(self.network, picture[None].to(device, torch.float32), self.zoom)[0].to(torch.bfloat16)

    def portable(self) -> nn.Module:
        """A copy that can be exported: in float32, for a whole batch, with no memory."""
        _fuse_attention(self.network, True)
        return _Portable(copy.deepcopy(self.network).float(), self.zoom)


def _content(picture: Tensor) -> bytes:
    return hashlib.sha256(repr(picture.shape).encode() + picture.cpu().numpy().tobytes()).digest()


def _fuse_attention(network: Any, fused: bool) -> None:
    for block in network.blocks:
        block.attn.fused_attn = fused


def _patches(network: Any, pictures: Tensor, zoom: float) -> Tensor:
    """Batch × rows × columns × channels. Sizes are worked out in whole numbers, which an exported graph can follow."""
    thousandths, unit = round(1000 * zoom), 1000 * _PATCH
    grid: Any = [torch.sym_max(1, (side * thousandths + unit // 2) // unit) for side in pictures.shape[2:]]
    enlarged = F.interpolate(
        pictures.contiguous(), [_PATCH * side for side in grid], mode="bicubic", antialias=zoom < 1
    )
    patches = network.patch_embed.proj(imagenet_normalise(enlarged).to(network.cls_token.dtype))
    places = network.pos_embed[:, 1:].unflatten(1, network.patch_embed.grid_size).permute(0, 3, 1, 2)
    patches = patches + F.interpolate(places.float(), grid, mode="bicubic", antialias=True).to(patches.dtype)
    first = (network.cls_token + network.pos_embed[:, :1]).expand(pictures.shape[0], -1, -1)
    tokens: Tensor = network.norm(network.blocks(torch.cat([first, patches.flatten(2).mT], 1)))
    return tokens[:, 1:].unflatten(1, grid)


class _Portable(nn.Module):
    def __init__(self, network: nn.Module, zoom: float) -> None:
        super().__init__()
        self.network, self._zoom = network, zoom

    def forward(self, pictures: Tensor) -> Tensor:
        return _patches(self.network, pictures, self._zoom).permute(0, 3, 1, 2)


class BackboneAdapter(nn.Module):
    """Adds what a lens sees in a picture to a level of a network."""

    def __init__(self, zoom: float, width: int) -> None:
        super().__init__()
        self.lens, self.project = FrozenBackbone(zoom), nn.Conv2d(_CHANNELS, width, 1)

    def forward(self, level: Tensor, picture: Tensor, features: Features | None, dropout: float) -> Tensor:
        """`features` spares the lens its work, and `dropout` hides channels of them."""
        maps = self.project(F.dropout2d(features.maps if features else self.lens(picture), dropout).to(picture.dtype))
        if features is None:
            return level + F.interpolate(maps, level.shape[2:], mode="bilinear")
        maps = full_precision(maps)
        with torch.autocast(maps.device.type, enabled=False):
            grid = F.affine_grid(features.warp.to(maps.dtype), list(level.shape), align_corners=False)
            warped = F.grid_sample(maps, grid, padding_mode="reflection", align_corners=False)
        return level + warped.to(level.dtype, memory_format=torch.channels_last)


def zoom_for(size: tuple[int, int], patches: int) -> float:
    """The zoom that cuts a scene into about `patches` squared, and no finer than a patch for 4×4 pixels."""
    return min(_PATCH / 4, patches * _PATCH / math.sqrt(math.prod(size)))


def pretrained_lens(network: nn.Module) -> FrozenBackbone:
    """A new network's lens, with its weights. A saved model brings its own."""
    lens = next(part for part in network.modules() if isinstance(part, FrozenBackbone))
    lens.network.load_state_dict(load_file(fetch(DINOV2)))
    return lens
