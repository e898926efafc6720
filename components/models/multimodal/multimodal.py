"""The multimodal encoder-decoder: an encoder and a decoder for each modality, trained on every route at once."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ...backbones.frozen import Features, FrozenBackbone, pretrained_lens, zoom_for
from ...backbones.weights import DINOV2
from ...networks.codec import Code, CodecConfig, CodecShape, Decoder, Encoder, joined
from ...networks.generators import Generator
from ...networks.patchgan import PatchGan, PatchGanConfig
from ..base import Batch, Phase, Scenes, Task, Terms
from ..config import WithBackbones
from ..losses import logistic_d_loss, nonsaturating_g_loss, sum_terms
from .base import ByName, Group, KindLambdas, Mixed, SeveralModalities


class MultimodalLambdas(KindLambdas):
    adversarial: NonNegativeFloat = 0


class MultimodalConfig(SeveralModalities, WithBackbones):
    lambdas: MultimodalLambdas = MultimodalLambdas()
    generator: CodecShape = CodecShape()
    critic: PatchGanConfig = PatchGanConfig()
    balance: bool = False
    """Whether rare classes weigh more."""

    def pretrained(self) -> list[str]:
        return [DINOV2] if self.backbones else []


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


class Decoded(NamedTuple):
    """One route's result on one batch of scenes."""

    source: str
    target: str
    prediction: Tensor
    truth: Tensor


class Multimodal(Mixed[MultimodalConfig, list[Decoded]]):
    summary = "Two or more modalities, each from any other."
    schema: ClassVar[type[MultimodalConfig]] = MultimodalConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS

    def __init__(self, config: MultimodalConfig, task: Task) -> None:
        super().__init__(config, task)
        task.check_multiple(config.model, config.generator.multiple)
        kinds, plain = task.modalities, CodecConfig(**config.generator.model_dump())
        seeing = plain.changed({"lens": zoom_for(task.size, config.patches)}) if config.backbones else plain
        shapes = {source: seeing if kinds[source].is_8bit_image else plain for source, _ in self.ends()}
        targets = dict.fromkeys(name for name in kinds if any(name == target for _, target in self.ends()))
        self.encoders = ByName({name: Encoder(shape, kinds[name].encoded_channels) for name, shape in shapes.items()})
        self.decoders = ByName({name: Decoder(plain, kinds[name].encoded_channels) for name in targets})
        self._lenses = {name: pretrained_lens(self.encoders.named[name]) for name, s in shapes.items() if s.lens}
        self.served = nn.ModuleList()
        for source, target in self.ends():
            body = nn.Sequential(self.encoders.named[source], self.decoders.named[target])
            self.served.append(Generator(shapes[source], kinds[source], kinds[target], body))

        judged = [name for name in targets if kinds[name].is_image and config.lambdas.adversarial]
        self.critics = ByName({name: PatchGan(config.critic, kinds[name].encoded_channels) for name in judged})
        if judged:
            task.check_crop("critic", config.critic.smallest)

    def _encode(self, name: str, batches: Sequence[Scenes]) -> list[Code]:
        features = None
        if name in self._lenses:
            features = Features(*map(torch.cat, zip(*(scenes.features[name] for scenes in batches), strict=True)))
        code: Code = self.encoders.named[name](torch.cat([scenes[name] for scenes in batches]), features)
        return code.split(len(batches))

    def forward(self, batch: Batch) -> list[Decoded]:
        """Each encoder runs once, and so does each decoder, on the codes of all scenes that have its modality."""
        coded: list[tuple[str, Scenes, Code]] = []
        for source in self.encoders.named:
            if batches := [scenes for scenes in (batch.paired, *batch.groups) if source in scenes]:
                coded += zip([source] * len(batches), batches, self._encode(source, batches), strict=True)
        decoded = []
        for target, decoder in self.decoders.named.items():
            if inputs := [(source, scenes, code) for source, scenes, code in coded if target in scenes]:
                outputs = self.task.modalities[target].activate(decoder(joined([code for *_, code in inputs])))
                for (source, scenes, _), output in zip(inputs, outputs.chunk(len(inputs)), strict=True):
                    decoded.append(Decoded(source, target, output, scenes[target]))
        return decoded

    def _judged(self, decoded: list[Decoded]) -> list[tuple[nn.Module, Decoded]]:
        critics = self.critics.named
        return [(critics[d.target], d) for d in decoded if d.target in critics and d.source != d.target]

    def generator_terms(self, decoded: list[Decoded]) -> Terms:
        kinds, balance = self.task.modalities, self.config.balance
        direct = [{kinds[d.target].kind: kinds[d.target].distance(d.prediction, d.truth, balance)} for d in decoded]
        fooling = [{"adversarial": nonsaturating_g_loss(critic(d.prediction))} for critic, d in self._judged(decoded)]
        return sum_terms(direct + fooling)

    def discriminator_terms(self, decoded: list[Decoded]) -> Terms:
        return sum_terms(
            {"critic": logistic_d_loss(critic(d.truth), critic(d.prediction.detach()))}
            for critic, d in self._judged(decoded)
        )

    def stage(self, step: int, group: Group) -> str:
        return "judged" if self.critics.named.keys() & set(group) else ""

    def phases(self) -> Sequence[Phase[list[Decoded]]]:
        critics = [Phase(("critics",), self.discriminator_terms, ("judged",), partial=True)] if self.critics else []
        return *critics, Phase(("encoders", "decoders"), self.generator_terms, partial=True)

    def backbones(self) -> Mapping[str, FrozenBackbone]:
        return self._lenses
