"""The tandem model: which networks a run needs, and what one training step computes.

The package's docstring, in `__init__.py`, explains the method and its terms.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import nn

from ...backbones.frozen import FrozenBackbone, load_pretrained_backbone
from ...data.loader import PAIRED, UNPAIRED, BatchSpec
from ...networks import projected
from ...networks.generators import Generator
from ...networks.pyramid import PyramidConfig
from ..base import Batch, Model, Phase, Route, Task, Terms
from ..losses import sum_terms
from .config import PRESETS, TandemConfig
from .pairs import Pairs
from .prediction import prediction_terms
from .pseudo_labels import PseudoLabeller
from .synthesis import SynthesisBatch, SynthesisLoss

_PAIRS_ONLY_SHARE = 0.1
"""The share of training that passes before pseudo-labels are good enough to learn from."""
_LEVELS_WITH_BACKBONE = 2
"""A U-Net with a backbone goes down only to quarter size, where the backbone's features are added."""


class StepOutput(NamedTuple):
    """What `forward` computes once in a step, for the discriminators' update and then the generators'."""

    terms: Terms
    """The terms that `forward` computes itself: `paired`, `consistency` and `cycle`."""
    synthesised: dict[str, SynthesisBatch]
    """The outputs that go to a discriminator, by the name of the network that made them."""


class Tandem(Model[TandemConfig, StepOutput]):
    """A network for each route that is trained, with its pseudo-labeller and, if it needs one, its discriminator.

    At each step the training loop loads the batches that `needs` asks for, calls `forward`, and runs the `phases`.
    """

    summary = "Both directions, from any mix of pairs and unpaired images, on pretrained features. Start here."
    pair_use = "optional"  # It uses pairs if the run has any, and also trains with none.
    schema = TandemConfig
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = PRESETS

    def __init__(self, config: TandemConfig, task: Task) -> None:
        """`task` describes the run's data: its modalities, its image size, and which scenes are paired."""
        super().__init__(config, task)
        task.check_unpaired()  # Each modality needs some images, paired or not.
        # The U-Net and the discriminator's feature extractor both halve the crop several times. So its sides need a
        # least length (`smallest`), and must be divisible by a power of two (`multiple`).
        task.check_crop("generator", config.generator.smallest, config.generator.multiple)
        task.check_multiple("tandem", projected.MULTIPLE)
        # `task.selection` lists the indices of the scenes that are pairs, and of those in each unpaired stream.
        self._has_pairs = bool(task.selection.pairs)

        x, y = config.modalities
        both_routes = [Route(x, y, "to_y"), Route(y, x, "to_x")]
        self._asked_routes = [route for route in both_routes if config.trains(route.source, route.target)]
        needs_both = any(self._needs_reverse_network(route) for route in self._asked_routes)
        self._trained_routes = both_routes if needs_both else self._asked_routes
        self._pseudo_labelled_routes = [route for route in self._trained_routes if self._makes_pseudo_labels(route)]

        # These three are keyed by the name of the route's network. With no pairs, a prediction network also learns
        # from a discriminator, and so has a synthesis loss too.
        self.pseudo_labellers = nn.ModuleDict()
        self.synthesis_losses = nn.ModuleDict()
        self.discriminators = nn.ModuleDict()
        self._backbones: dict[str, FrozenBackbone] = {}
        for route in self._trained_routes:
            self._build_route(route)

    def _has_unpaired_images(self, modality: str) -> bool:
        """Whether the run has images of this modality besides those of its pairs."""
        selection = self.task.selection
        return bool(set(selection.unpaired[modality]) - set(selection.pairs))

    def _needs_reverse_network(self, route: Route) -> bool:
        """Whether training this route takes the opposite one: for the cycle loss, or for back-translation."""
        if not self._has_pairs:
            return True
        is_synthesis = self.task.modalities[route.target].is_8bit_image
        return is_synthesis and self._has_unpaired_images(route.target)

    def _makes_pseudo_labels(self, route: Route) -> bool:
        """Whether, in a run with pairs, any loss uses this route's pseudo-labels."""
        source, target = self.task.modalities[route.source], self.task.modalities[route.target]
        reverse_is_trained = len(self._trained_routes) == 2
        for_back_translation = reverse_is_trained and source.is_8bit_image
        for_consistency = target.is_categorical
        return self._has_unpaired_images(route.source) and (for_back_translation or for_consistency)

    def _build_route(self, route: Route) -> None:
        """Add the route's network, and the modules that train it."""
        config = self.config
        source, target = self.task.modalities[route.source], self.task.modalities[route.target]
        is_synthesis = target.is_8bit_image

        # Evaluation computes KID in the features of the same pretrained transformer that prediction uses by default.
        # A synthesis network gets no backbone, so that it cannot learn to suit that metric.
        unet = PyramidConfig(**config.generator.model_dump())
        if config.backbones and source.is_8bit_image and not is_synthesis:
            # The backbone's settings are its name, and the factor by which images are enlarged for it.
            backbone = config.backbone_config(self.task.size)
            unet = PyramidConfig(**unet.model_dump() | {"backbone": backbone, "levels": _LEVELS_WITH_BACKBONE})
        network = Generator(unet, source, target)
        if unet.backbone:
            # The network was built with an empty backbone. This loads its pretrained weights, and returns it.
            self._backbones[route.source] = load_pretrained_backbone(network)
        self.add_module(route.network, network)

        self.pseudo_labellers[route.network] = PseudoLabeller(target, config.balance)
        if is_synthesis or not self._has_pairs:
            loss = SynthesisLoss(config, source if self._has_pairs else None, target)
            self.synthesis_losses[route.network] = loss
            self.discriminators[route.network] = loss.new_discriminator()

    def _network(self, route: Route) -> Any:
        return self.get_submodule(route.network)

    def forward(self, batch: Batch) -> StepOutput:
        """Run the networks on one step's data.

        `batch.paired` and `batch.unpaired` each map a modality's name to its augmented crops (N, C, H, W). Their
        `features` hold the cached backbone features, by modality too.
        """
        if self._has_pairs:
            return self._forward_with_pairs(batch)
        return self._forward_without_pairs(batch)

    def _pseudo_label(self, batch: Batch) -> dict[str, Pairs]:
        """Pair the step's unpaired images, if it has any, with pseudo-labels. The keys are the images' modalities."""
        if not batch.unpaired:
            return {}
        pseudo_pairs = {}
        for route in self._pseudo_labelled_routes:
            pseudo_pairs[route.source] = self.pseudo_labellers[route.network](
                self._network(route),
                source=batch.unpaired[route.source],
                features=batch.unpaired.features.get(route.source),
                real_targets=batch.unpaired[route.target],
            )
        return pseudo_pairs

    def _forward_with_pairs(self, batch: Batch) -> StepOutput:
        """Compute the prediction networks' losses and the synthesis networks' outputs, on real and pseudo pairs."""
        pseudo_pairs = self._pseudo_label(batch)
        terms = []
        synthesised = {}
        for route in self._trained_routes:
            network = self._network(route)
            source, target = batch.paired[route.source], batch.paired[route.target]
            if route.network in self.synthesis_losses:
                # Back-translation: the reverse route's pseudo-labels are inputs, and its real images are the targets.
                reverse_pairs = pseudo_pairs.get(route.target)
                if reverse_pairs is not None:
                    source = torch.cat([source, reverse_pairs.target])
                    target = torch.cat([target, reverse_pairs.source])
                synthesised[route.network] = self.synthesis_losses[route.network](source, network(source), target)
            else:
                pairs = Pairs(source, target, batch.paired.features.get(route.source))
                terms.append(prediction_terms(network, pairs, pseudo_pairs.get(route.source)))
        return StepOutput(sum_terms(terms), synthesised)

    def _forward_without_pairs(self, batch: Batch) -> StepOutput:
        """Compute CycleGAN's translations and cycle losses.

        A cycle is left out if its way back has a backbone, since no gradient passes through a backbone.
        """
        terms = []
        synthesised = {}
        for route, reverse in zip(self._trained_routes, reversed(self._trained_routes), strict=True):
            source, real = batch.unpaired[route.source], batch.unpaired[route.target]
            fake = self._network(route)(source, batch.unpaired.features.get(route.source))
            synthesised[route.network] = self.synthesis_losses[route.network](source, fake, real)
            if reverse.source not in self._backbones:
                reconstruction = self._network(reverse)(fake)
                terms.append({"cycle": self.task.modalities[route.source].distance(reconstruction, source)})
        return StepOutput(sum_terms(terms), synthesised)

    def discriminator_terms(self, output: StepOutput) -> Terms:
        """Return the discriminators' loss terms, summed over the routes."""
        terms = []
        for name, batch in output.synthesised.items():
            loss: Any = self.synthesis_losses[name]
            terms.append(loss.discriminator_terms(self.discriminators[name], batch))
        return sum_terms(terms)

    def generator_terms(self, output: StepOutput) -> Terms:
        """Return the loss terms of the prediction and synthesis networks, summed over the routes."""
        terms = [output.terms]
        for name, batch in output.synthesised.items():
            loss: Any = self.synthesis_losses[name]
            terms.append(loss.generator_terms(self.discriminators[name], batch))
        return sum_terms(terms)

    def phases(self) -> Sequence[Phase[StepOutput]]:
        """Return a step's optimiser updates in order: any discriminators, and then the routes' networks together."""
        generators = Phase(tuple(route.network for route in self._trained_routes), self.generator_terms)
        if not self.discriminators:
            return [generators]
        return [Phase(("discriminators",), self.discriminator_terms), generators]

    def routes(self) -> Sequence[Route]:
        """Return the routes to validate and save. A reverse network that only helps to train one is not among them."""
        return self._asked_routes

    def backbones(self) -> Mapping[str, FrozenBackbone]:
        """Return the backbones whose features the loop caches and adds to each batch, by their input's modality."""
        return self._backbones

    def needs(self, step: int) -> BatchSpec:
        """Return which batches this step takes: pairs, unpaired images, or both."""
        if not self._has_pairs:
            return UNPAIRED
        if self._pseudo_labelled_routes and step >= _PAIRS_ONLY_SHARE * self.steps:
            return BatchSpec(paired=True, unpaired=True)
        return PAIRED
