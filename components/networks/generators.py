"""The generators that a run or a saved model can name, and the wrapper that ties one to its output's kind."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any, Self, cast

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from ..backbones.frozen import FrozenBackbone
from ..modalities import Modality
from .codec import CodecConfig
from .fusion import FusionConfig
from .latent import AutoEncoderConfig, DecoderConfig
from .layers import BatchNorm, InstanceNorm
from .pix2pixhd import Pix2PixHdGeneratorConfig
from .pyramid import PyramidConfig
from .resnet import ResNetConfig
from .stacked import StackedConfig
from .unet import UNetConfig
from .unit import UnitGeneratorConfig

GeneratorConfig = Annotated[ResNetConfig | UNetConfig, Field(discriminator="type")]
NetworkConfig = Annotated[
    ResNetConfig
    | UNetConfig
    | PyramidConfig
    | CodecConfig
    | FusionConfig
    | Pix2PixHdGeneratorConfig
    | UnitGeneratorConfig
    | AutoEncoderConfig,
    Field(discriminator="type"),
]
"""The networks that can serve a saved model's route."""
SamplerConfig = Annotated[DecoderConfig | StackedConfig, Field(discriminator="type")]
"""The networks that generate a modality from latent codes."""


class Generator(nn.Module):
    """A network from encoded modalities, or from latent codes, to an encoded modality.

    It is also all that inference knows of a network: no code there looks inside `body`.
    """

    def __init__(
        self,
        config: NetworkConfig | SamplerConfig,
        source: Modality | Sequence[Modality] | None,
        target: Modality,
        body: nn.Module | None = None,
    ) -> None:
        """Several sources are concatenated along the channels. A `body` that is given may share layers with others."""
        super().__init__()
        self.config, self.target = config, target
        if body is None:
            sources = [source] if isinstance(source, Modality) else source or []
            body = config.build(sum(kind.encoded_channels for kind in sources), target.encoded_channels)
        self.body = body

    def forward(self, encoded: Tensor, *extras: Any) -> Tensor:
        return self.target.activate(self.body(encoded, *extras), getattr(self.config, "leak", 0))

    def run_padded(self, encoded: Tensor) -> Tensor:
        """Run on a batch (N, C, H, W) of any size: pad it to a size that the network takes, and crop the output."""
        multiple = self.config.multiple
        smallest = getattr(self.config, "smallest", multiple)

        def padding(side: int) -> Any:
            rounded_up = (side + multiple - 1) // multiple * multiple
            return torch.sym_max(rounded_up, smallest) - side

        height, width = encoded.shape[2:]
        output: Tensor = self(F.pad(encoded, (0, padding(width), 0, padding(height)), "replicate"))
        return output.narrow(2, 0, height).narrow(3, 0, width)

    @property
    def is_autoencoder(self) -> bool:
        """Whether it has `encode_latent` and `decode_latent`."""
        return isinstance(self.config, AutoEncoderConfig)

    def encode_latent(self, encoded: Tensor) -> Tensor:
        """Run an auto-encoder's encoder, from (N, C, H, W) to latent codes (N, latent)."""
        encoder, _ = cast(nn.Sequential, self.body)
        return cast(Tensor, encoder(encoded))

    def decode_latent(self, codes: Tensor) -> Tensor:
        """Run an auto-encoder's decoder, from latent codes (N, latent) to the encoded target (N, C, H, W)."""
        _, decoder = cast(nn.Sequential, self.body)
        return self.target.activate(decoder(codes))

    def _dropout_layers(self) -> list[nn.Dropout]:
        return [layer for layer in self.modules() if isinstance(layer, nn.Dropout) and layer.p > 0]

    @property
    def has_dropout(self) -> bool:
        """Whether `seeded_dropout` changes its output."""
        return bool(self._dropout_layers())

    @contextmanager
    def seeded_dropout(self, seed: int) -> Iterator[None]:
        """Turn dropout on in a network that is in evaluation mode. The global random state is restored afterwards."""
        with torch.random.fork_rng(), ExitStack() as restore:
            torch.manual_seed(seed)
            for layer in self._dropout_layers():
                restore.callback(layer.train, layer.training)
                layer.train()
            yield

    @contextmanager
    def fixed_norm_statistics(self) -> Iterator[bool]:
        """Make per-image norms keep the statistics of the first batch that they see. Yield whether there are any.

        With each tile's own statistics, colours would drift from tile to tile.
        """
        statistics: dict[nn.Module, tuple[Tensor, Tensor]] = {}

        def normalise(layer: nn.Module, inputs: tuple[Tensor], _output: Tensor) -> Tensor:
            (features,) = inputs
            if layer not in statistics:
                statistics[layer] = torch.var_mean(features, (0, 2, 3), correction=0)
            variance, mean = statistics[layer]
            return F.batch_norm(features, mean, variance, getattr(layer, "weight", None), getattr(layer, "bias", None))

        norms = [layer for layer in self.modules() if isinstance(layer, InstanceNorm | BatchNorm)]
        with ExitStack() as hooks:
            for layer in norms:
                hooks.enter_context(layer.register_forward_hook(normalise))
            yield bool(norms)

    def exportable_copy(self) -> Self:
        """Return a copy on the CPU that can be traced, with each frozen backbone swapped for its exportable copy."""
        replacements = {id(part): part.exportable_copy() for part in self.modules() if isinstance(part, FrozenBackbone)}
        network = copy.deepcopy(self, memo=replacements).cpu()
        network.to(memory_format=torch.contiguous_format)
        return network
