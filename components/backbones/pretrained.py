"""The base class of frozen networks, and VGG for perceptual losses and LPIPS."""

from collections.abc import Sequence
from typing import Self

import torch
from safetensors import safe_open
from torch import Tensor, nn

from ..modalities.constants import constant
from .weights import VGGS, fetch

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_CONVOLUTIONS_PER_BLOCK = {VGGS["vgg16"]: (2, 2, 3, 3, 3), VGGS["vgg19"]: (2, 2, 4, 4, 4)}


class Frozen(nn.Module):
    """A network that is never trained, stays in eval mode, and is left out of checkpoints."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def freeze(self) -> None:
        """Turn off gradients. A subclass calls this at the end of its constructor."""
        self.requires_grad_(False).eval()
        self.to(memory_format=torch.channels_last)


def non_frozen_tensors(network: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers outside any `Frozen` part, by name."""
    frozen_prefixes = tuple(f"{name}." for name, part in network.named_modules() if isinstance(part, Frozen))
    tensors = [*network.named_parameters(), *network.named_buffers()]
    return {name: tensor for name, tensor in tensors if not name.startswith(frozen_prefixes)}


def normalise(images: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """Standardise grey or RGB images (N, 1 or 3, H, W) in [-1, 1] to (N, 3, H, W). `mean` and `std` are for [0, 1]."""
    channel_mean = constant(tuple(mean), images.device).view(3, 1, 1)
    channel_std = constant(tuple(std), images.device).view(3, 1, 1)
    return ((images + 1) / 2 - channel_mean) / channel_std


def imagenet_normalise(rgb: Tensor) -> Tensor:
    """Standardise images in [-1, 1] by ImageNet's statistics, which the definition of LPIPS fixes."""
    return normalise(rgb, _IMAGENET_MEAN, _IMAGENET_STD)


class Vgg(Frozen):
    """Returns one activation from each of VGG's five blocks: the one at index `position` within the block.

    It reads only the convolutions, a tenth of the file. timm's `features_only` builds and loads the classifier too,
    which takes seconds, and it offers only the last activation of each block.
    """

    def __init__(self, name: str, position: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        self._output_layers: list[int] = []
        with safe_open(fetch(name), "pt") as file:
            for convolution_count in _CONVOLUTIONS_PER_BLOCK[name]:
                activation_layers = []
                for _ in range(convolution_count):
                    key = f"features.{len(layers)}"
                    layers.append(_convolution(file.get_tensor(f"{key}.weight"), file.get_tensor(f"{key}.bias")))
                    layers.append(nn.ReLU(inplace=True))
                    activation_layers.append(len(layers) - 1)
                self._output_layers.append(activation_layers[position])
                layers.append(nn.MaxPool2d(2))
        self.layers = nn.ModuleList(layers[: self._output_layers[-1] + 1])
        self.freeze()

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        """From (N, 3, H, W) to five feature maps, at 1 to 1/16 of the size."""
        features = []
        for index, layer in enumerate(self.layers):
            x = layer(x)
            if index in self._output_layers:
                features.append(x)
        return features


def _convolution(weight: Tensor, bias: Tensor) -> nn.Conv2d:
    """Wrap stored weights in a 3×3 convolution, with no random initialisation."""
    outputs, inputs = weight.shape[:2]
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, device="meta")
    convolution.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return convolution
