"""The multimodal encoder-decoder: an encoder and a decoder for each modality, trained on every route at once."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ...backbones.frozen import FrozenBackbone, SceneFeatures, load_pretrained_backbone
from ...networks.codec import Code, CodecConfig, CodecShape, Decoder, Encoder, concatenate_codes
from ...networks.generators import Generator
from ...networks.patchgan import PatchGan, PatchGanConfig
from ..base import Batch, Phase, Scenes, Task, Terms
from ..losses import logistic_d_loss, nonsaturating_g_loss, sum_terms
from ..pretrained_config import WithBackbones
from .base import Group, KindLambdas, ModulesByModality, MultimodalModel, SeveralModalities


class MultimodalLambdas(KindLambdas):
    """The weight of each loss term. Above 0, `adversarial` adds a discriminator for each image modality."""

    adversarial: NonNegativeFloat = 0


class MultimodalConfig(SeveralModalities, WithBackbones):
    """With `backbones`, the encoder of each 8-bit image modality adds a frozen backbone's features."""

    lambdas: MultimodalLambdas = MultimodalLambdas()
    generator: CodecShape = CodecShape()
    critic: PatchGanConfig = PatchGanConfig()
    """The size of the discriminators."""
    balance: bool = False
    """Whether rare classes weigh more in the loss on labels."""


_PAPER: dict[str, Any] = {
    "optimiser": "sgd",
    "lr": 1e-3,
    "betas": (0.9, 0.999),
    "weight_decay": 5e-4,
    "lambdas": {"image": 3},
    "size": 96,
    "batch_size": 8,
    "decay": 0,
    "validations": 100,
    "patience": 10,
}
_SMALL = {
    **_PAPER,
    "generator": {"width": 16},
    "critic": {"width": 16},
    "augment": {"flip": True},
    "lambdas": {"depth": 15},
    "size": None,
    "steps": 2000,
    "batch_size": 2,
    "optimiser": "adam",
    "lr": 4e-3,
    "weight_decay": 0,
    "ema": 0.99,
    "decay": 0.5,
    "validations": 10,
    "patience": 4,
}
_MODERN = {
    **_SMALL,
    "backbones": True,
    "balance": True,
    "lambdas": {"depth": 3},
    "optimiser": "muon",
    "betas": (0.9, 0.99),
    "weight_decay": 0.05,
    "warm_up": 20,
}
PRESETS = {"paper": _PAPER, "small": _SMALL, "modern": _MODERN}


_ADVERSARIAL_STAGE = "adversarial"
"""Marks the steps whose scenes have a modality with a discriminator."""


class Encoded(NamedTuple):
    """One encoder's output on one batch of scenes."""

    source: str
    scenes: Scenes
    code: Code


class Decoded(NamedTuple):
    """One route's result on one batch of scenes. Both tensors are (N, C, H, W)."""

    source: str
    target: str
    prediction: Tensor
    truth: Tensor


class Multimodal(MultimodalModel[MultimodalConfig, list[Decoded]]):
    """Decodes each modality of a scene from the code of each of its modalities, itself included."""

    summary = "Two or more modalities, each from any other."
    schema: ClassVar[type[MultimodalConfig]] = MultimodalConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS

    def __init__(self, config: MultimodalConfig, task: Task) -> None:
        super().__init__(config, task)
        task.check_multiple(config.model, config.generator.multiple)
        modalities = task.modalities
        channels = {name: modality.encoded_channels for name, modality in modalities.items()}
        codecs = {source: self._codec_config(source) for source, _ in self.route_modalities()}
        route_targets = {target for _, target in self.route_modalities()}
        targets = [name for name in modalities if name in route_targets]

        self.encoders = ModulesByModality({name: Encoder(codec, channels[name]) for name, codec in codecs.items()})
        self.decoders = ModulesByModality({name: Decoder(config.generator, channels[name]) for name in targets})
        self._backbones = {
            name: load_pretrained_backbone(encoder)
            for name, encoder in self.encoders.by_modality.items()
            if encoder.adapter
        }
        self.served = nn.ModuleList()
        for source, target in self.route_modalities():
            body = nn.Sequential(self.encoders.by_modality[source], self.decoders.by_modality[target])
            self.served.append(Generator(codecs[source], modalities[source], modalities[target], body))

        adversarial_targets = [name for name in targets if modalities[name].is_image and config.lambdas.adversarial]
        self.critics = ModulesByModality(
            {name: PatchGan(config.critic, channels[name]) for name in adversarial_targets}
        )
        if adversarial_targets:
            task.check_crop("critic", config.critic.smallest)

    def _codec_config(self, source: str) -> CodecConfig:
        """Return the network settings of the routes from `source`. Only an 8-bit image gets a backbone."""
        codec = CodecConfig(**self.config.generator.model_dump())
        if self.config.backbones and self.task.modalities[source].is_8bit_image:
            return codec.changed({"backbone": self.config.backbone_config(self.task.size)})
        return codec

    def _encode(self, source: str, batches: Sequence[Scenes]) -> list[Encoded]:
        """Run one encoder once, on all the batches that have its modality."""
        batches = [scenes for scenes in batches if source in scenes]
        if not batches:
            return []
        features = None
        if source in self._backbones:
            maps = torch.cat([scenes.features[source].maps for scenes in batches])
            warp = torch.cat([scenes.features[source].warp for scenes in batches])
            features = SceneFeatures(maps, warp)
        images = torch.cat([scenes[source] for scenes in batches])
        codes = self.encoders.by_modality[source](images, features).split(len(batches))
        return [Encoded(source, scenes, code) for scenes, code in zip(batches, codes, strict=True)]

    def _decode(self, target: str, encoded: Sequence[Encoded]) -> list[Decoded]:
        """Run one decoder once, on the codes of all the batches that have its modality to compare with."""
        inputs = [item for item in encoded if target in item.scenes]
        if not inputs:
            return []
        outputs = self.decoders.by_modality[target](concatenate_codes([item.code for item in inputs]))
        predictions = self.task.modalities[target].activate(outputs).chunk(len(inputs))
        return [
            Decoded(item.source, target, prediction, item.scenes[target])
            for item, prediction in zip(inputs, predictions, strict=True)
        ]

    def forward(self, batch: Batch) -> list[Decoded]:
        """Return the result of every route that the step's scenes have both ends of."""
        encoded = []
        for source in self.encoders.by_modality:
            encoded += self._encode(source, [batch.paired, *batch.groups])
        decoded = []
        for target in self.decoders.by_modality:
            decoded += self._decode(target, encoded)
        return decoded

    def _with_discriminators(self, decoded: list[Decoded]) -> list[tuple[nn.Module, Decoded]]:
        """Pair each translation with its target's discriminator, if there is one. Reconstructions get none."""
        discriminators = self.critics.by_modality
        return [
            (discriminators[result.target], result)
            for result in decoded
            if result.target in discriminators and result.source != result.target
        ]

    def generator_terms(self, decoded: list[Decoded]) -> Terms:
        """Return the supervised losses, summed under each target's kind, and any adversarial loss."""
        terms: list[Terms] = []
        for result in decoded:
            target = self.task.modalities[result.target]
            terms.append({target.kind: target.distance(result.prediction, result.truth, self.config.balance)})
        for discriminator, result in self._with_discriminators(decoded):
            terms.append({"adversarial": nonsaturating_g_loss(discriminator(result.prediction))})
        return sum_terms(terms)

    def discriminator_terms(self, decoded: list[Decoded]) -> Terms:
        """Return the discriminators' cross-entropy, summed over the routes."""
        terms = []
        for discriminator, result in self._with_discriminators(decoded):
            real_logits = discriminator(result.truth)
            fake_logits = discriminator(result.prediction.detach())
            terms.append({"critic": logistic_d_loss(real_logits, fake_logits)})
        return sum_terms(terms)

    def stage(self, step: int, group: Group) -> str:
        """Name the steps in which a discriminator has something to learn from."""
        has_discriminator = any(name in self.critics.by_modality for name in group)
        return _ADVERSARIAL_STAGE if has_discriminator else ""

    def phases(self) -> Sequence[Phase[list[Decoded]]]:
        generators = Phase(("encoders", "decoders"), self.generator_terms, partial=True)
        if not self.critics:
            return [generators]
        return [Phase(("critics",), self.discriminator_terms, (_ADVERSARIAL_STAGE,), partial=True), generators]

    def backbones(self) -> Mapping[str, FrozenBackbone]:
        return self._backbones
