"""Frozen networks that were pretrained on photos. All take RGB in [-1, 1]."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from safetensors import safe_open
from torch import Tensor, nn

from ..modalities.constants import constant
from .weights import VGG16, VGG19, fetch

_VGG_BLOCKS = {VGG16: (2, 2, 3, 3, 3), VGG19: (2, 2, 4, 4, 4)}


class Frozen(nn.Module):
    """A network that is never trained and stays out of checkpoints."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def freeze(self) -> None:
        self.requires_grad_(False).eval()
        self.to(memory_format=torch.channels_last)


def non_frozen_tensors(network: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers outside any frozen part."""
    frozen = tuple(f"{name}." for name, part in network.named_modules() if isinstance(part, Frozen))
    tensors = [*network.named_parameters(), *network.named_buffers()]
    return {name: tensor for name, tensor in tensors if not name.startswith(frozen)}


def imagenet_normalise(rgb: Tensor) -> Tensor:
    mean, deviation = (constant(v, rgb.device).view(3, 1, 1) for v in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    return ((rgb + 1) / 2 - mean) / deviation


def timm_network(name: str, **options: Any) -> Any:
    import timm

    architecture = name.removeprefix("timm/")
    return timm.create_model(
        architecture, pretrained=True, pretrained_cfg_overlay={"file": str(fetch(name))}, **options
    )


class Vgg(Frozen):
    """Gives one activation from each of VGG's five blocks: the one at `position` within the block."""

    def __init__(self, name: str, position: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        self._taps: list[int] = []
        with safe_open(fetch(name), "pt") as file:  # The convolutions alone, which are a tenth of the file.
            for convolutions in _VGG_BLOCKS[name]:
                activations = []
                for _ in range(convolutions):
                    state = {part: file.get_tensor(f"features.{len(layers)}.{part}") for part in ("weight", "bias")}
                    convolution = nn.Conv2d(state["weight"].shape[1], len(state["weight"]), 3, padding=1, device="meta")
                    convolution.load_state_dict(state, assign=True)
                    layers += [convolution, nn.ReLU(inplace=True)]
                    activations.append(len(layers) - 1)
                self._taps.append(activations[position])
                layers.append(nn.MaxPool2d(2))
        self.layers = nn.ModuleList(layers[: self._taps[-1] + 1])
        self.freeze()

    def forward(self, x: Tensor) -> Sequence[Tensor]:
        features = []
        for index, layer in enumerate(self.layers):
            x = layer(x)
            if index in self._taps:
                features.append(x)
        return features
