"""UNIT's encoders and decoders, and the two residual blocks that both modalities share."""

from typing import Literal

from torch import nn

from .layers import initialise
from .resnet import ResNetShape


class UnitGeneratorConfig(ResNetShape):
    """One direction of UNIT: an encoder, a shared block before the latent, a shared block after it, and a decoder.

    `blocks` counts the residual blocks of one encoder or decoder, without the shared ones.
    """

    type: Literal["bridged"] = "bridged"

    def encoder(self, inputs: int) -> nn.Module:
        """Build one modality's own encoding layers."""
        return initialise(nn.Sequential(self.downsampling(inputs), self.residual_blocks(self.blocks)))

    def shared_block(self) -> nn.Module:
        """Build one of the two shared residual blocks."""
        return initialise(self.residual_blocks(1))

    def decoder(self, outputs: int) -> nn.Module:
        """Build one modality's own decoding layers."""
        layers = nn.Sequential(self.residual_blocks(self.blocks), self.upsampling(), self.output_layer(outputs))
        return initialise(layers)

    def build(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(self.encoder(inputs), self.shared_block(), self.shared_block(), self.decoder(outputs))
