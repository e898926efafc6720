"""Networks that timm builds. Stride, width and input normalisation all come from timm's model and its config.

timm is imported inside functions, because the import takes seconds and many runs need no backbone.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from .pretrained import Frozen, normalise
from .weights import DISCRIMINATOR_BACKBONE, fetch

_LARGEST_STRIDE = 16
"""Coarser stages of a convolutional network would need a far larger input for a feature map of the same size."""
_ZOOM_DENOMINATOR = 1000
"""Sizes are computed in whole numbers, which an exported graph can follow, so a zoom is rounded to thousandths."""


def timm_network(name: str, **options: Any) -> Any:
    """Return timm's model with its pretrained weights. `options` go to `timm.create_model`."""
    import timm

    overlay = {"file": str(fetch(name))}
    return timm.create_model(name.removeprefix("timm/"), pretrained=True, pretrained_cfg_overlay=overlay, **options)


def normalise_for(network: Any, images: Tensor) -> Tensor:
    """Standardise grey or RGB images in [-1, 1] as in the pretraining of a timm model."""
    return normalise(images, network.pretrained_cfg["mean"], network.pretrained_cfg["std"])


def _architecture(name: str) -> Any:
    """Return timm's model on the meta device, with no classifier, for inputs of any size. Nothing is downloaded."""
    import timm

    architecture = name.removeprefix("timm/")
    config: Any = timm.get_pretrained_cfg(architecture)
    options: dict[str, Any] = {"dynamic_img_size": True} if config.fixed_input_size else {}
    with torch.device("meta"):
        return timm.create_model(architecture, num_classes=0, **options)


class FeatureLevel(NamedTuple):
    """The block or stage of a backbone whose output serves as its features."""

    position: int
    """Its index in timm's `feature_info`."""
    stride: int
    channels: int
    is_last: bool


@cache
def feature_level(name: str) -> FeatureLevel:
    """Return the deepest level with a stride of at most 16: a ViT's last block, or a late stage of a ConvNet."""
    levels = _architecture(name).feature_info
    position = max(index for index, level in enumerate(levels) if level["reduction"] <= _LARGEST_STRIDE)
    level = levels[position]
    return FeatureLevel(position, level["reduction"], level["num_chs"], is_last=position == len(levels) - 1)


class FeatureExtractor(nn.Module):
    """Resizes images by `zoom`, and returns one feature map of the backbone `name`.

    Its weights start uninitialised, in bfloat16. They come from `load_pretrained` or from a saved model.
    """

    def __init__(self, name: str, zoom: float) -> None:
        super().__init__()
        self._name = name
        self._zoom_numerator = round(_ZOOM_DENOMINATOR * zoom)
        self._shrinks = zoom < 1
        self.level = feature_level(name)
        network = _architecture(name)
        network.prune_intermediate_layers([self.level.position], prune_norm=not self.level.is_last)
        self.network: Any = network.to(torch.bfloat16).to_empty(device="cpu")

    def load_pretrained(self) -> None:
        """Load the pretrained weights of the layers that are kept."""
        weights = load_file(fetch(self._name))
        self.network.load_state_dict({key: weights[key] for key in self.network.state_dict()})

    def set_fused_attention(self, fused: bool) -> None:
        """Choose between PyTorch's fused attention and plain matrix products, in any attention layers."""
        for layer in self.network.modules():
            if hasattr(layer, "fused_attn"):
                layer.fused_attn = fused

    def feature_map_size(self, images: Tensor) -> list[Any]:
        """Return the rows and columns of the features: the zoomed size over the stride, rounded, and at least 1."""
        divisor = _ZOOM_DENOMINATOR * self.level.stride
        return [torch.sym_max(1, (side * self._zoom_numerator + divisor // 2) // divisor) for side in images.shape[2:]]

    def forward(self, images: Tensor) -> Tensor:
        """From float32 images (N, 1 or 3, H, W) in [-1, 1] to features (N, channels, rows, columns)."""
        size = [self.level.stride * side for side in self.feature_map_size(images)]
        resized = F.interpolate(images.contiguous(), size, mode="bicubic", antialias=self._shrinks)
        inputs = normalise_for(self.network, resized).to(next(self.parameters()).dtype)
        features: Tensor = self.network.forward_intermediates(
            inputs, indices=[self.level.position], norm=True, stop_early=True, intermediates_only=True
        )[0]
        if self.level.is_last:
            return features
        # Only the last level passes through the network's final norm. Without one, the scale differs by backbone.
        return F.layer_norm(features.movedim(1, -1), [self.level.channels]).movedim(-1, 1)


class ResNetFeatures(Frozen):
    """Pretrained ResNet features for a discriminator and a perceptual loss. Gradients pass through to the input."""

    def __init__(self) -> None:
        super().__init__()
        self.network = timm_network(DISCRIMINATOR_BACKBONE, features_only=True, out_indices=range(4)).eval()
        self.channels = tuple(self.network.feature_info.channels())
        _fold_batch_norms(self.network)
        self.freeze()

    def forward(self, images: Tensor) -> list[Tensor]:
        """From (N, 1 or 3, H, W) in [-1, 1] to maps at 1/2 to 1/16 of the size, halved to a spread of about 1."""
        rgb = normalise_for(self.network, images).contiguous(memory_format=torch.channels_last)
        return [features / 2 for features in self.network(rgb)]


def _fold_batch_norms(resnet: Any) -> None:
    """Merge each batch norm into the convolution before it, for speed. The two alternate throughout a ResNet."""
    layers = [(name, layer) for name, layer in resnet.named_modules() if list(layer.parameters(recurse=False))]
    for (name, convolution), (norm_name, norm) in zip(layers[::2], layers[1::2], strict=True):
        resnet.set_submodule(name, fuse_conv_bn_eval(convolution, norm))
        resnet.set_submodule(norm_name, nn.Identity())
