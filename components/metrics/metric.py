"""What a row of the table of metrics holds, and the ways in which a metric can be computed."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from ..modalities import Modality

Comparison = Callable[[Modality, Tensor, Tensor, Tensor], Tensor]
"""Gives a score (N,) for each image, from the modality, the encoded prediction and truth (N, C, H, W), and each
pixel's weight (N, 1, H, W). Unknown pixels weigh 0."""


class Method:
    """A way to compute a metric. Each subclass stands for one kind of input that evaluation knows how to gather."""

    needs_pairs: ClassVar[bool] = False
    """Whether each prediction is compared with its own ground truth."""


@dataclass(frozen=True)
class Pooled(Method):
    """From the statistics that the target's kind sums over a split: see `Modality.statistics`."""

    formula: Callable[[Any], float]
    needs_pairs = True


@dataclass(frozen=True)
class PerClass(Method):
    """From the same statistics, but with a score for each class by name. It cannot rank runs."""

    formula: Callable[[Any], dict[str, float]]
    needs_pairs = True


@dataclass(frozen=True)
class PerImage(Method):
    """By comparing each prediction with its truth, and averaging over scenes.

    A large image is scored in blocks, whose scores are averaged by weight.
    Validation computes it only where it selects weights, and at no more than the model's working size.
    """

    load: Callable[[torch.device], Comparison]
    """Makes the comparison, and loads any network that it needs."""
    needs_pairs = True


@dataclass(frozen=True)
class OnFeatures(Method):
    """A distance between the backbone features (N, D) of generated images and those of the real test images."""

    distance: Callable[[Tensor, Tensor], float]
    features: Literal["fid", "kid"]
    """Which of the judge's two sets of features it takes: FID's pooled features, or KID's class tokens."""


@dataclass(frozen=True)
class ByJudge(Method):
    """A pooled label metric, between the labels that an image was generated from and those that the judge finds."""

    label_metric: str


@dataclass(frozen=True)
class OnSamples(Method):
    """A distance between a sampler's outputs and as many real images, both encoded and shrunk: (N, C, 32, 32)."""

    distance: Callable[[Tensor, Tensor], float]


@dataclass(frozen=True)
class OnSamplePairs(Method):
    """A score of the outputs of two samplers for the same noise, against real pairs. All are shrunk as above."""

    score: Callable[[tuple[Tensor, Tensor], tuple[Tensor, Tensor]], float]


@dataclass(frozen=True)
class Metric:
    """One row of the table."""

    name: str
    """Its key in `metrics.json`, and in a run's `select`."""
    title: str
    """What the report calls it."""
    better: Literal["higher", "lower"]
    kinds: tuple[str, ...]
    """The kinds of target modality that it applies to."""
    method: Method
    _: KW_ONLY
    backbone: str | None = None
    """The name of the pretrained weights that it needs."""
    headline: bool = False
    """Whether it can sum up a route. Of those that a route has, the first in the table is used."""
    curve: bool = False
    """Whether the report plots its validation scores against the step."""
    printed: bool = False
    """Whether `train` and `evaluate` print it."""

    @property
    def lower_is_better(self) -> bool:
        return self.better == "lower"

    @property
    def needs_pairs(self) -> bool:
        return self.method.needs_pairs

    @property
    def _backbone_user(self) -> str:
        """All of the judge's metrics share one record of their backbone."""
        return "judge" if isinstance(self.method, ByJudge) else self.name

    @property
    def backbone_key(self) -> str:
        """The key under which a route's scores name this metric's backbone."""
        return f"{self._backbone_user}_backbone"

    @property
    def trained_against_key(self) -> str:
        """The key that a route's scores have if the model's losses used this metric's backbone."""
        return f"{self._backbone_user}_trained_against"

    @property
    def real_key(self) -> str | None:
        """The key under which a route's scores hold the real images' score. Only the judge's metrics have one."""
        return f"judge_real_{self.method.label_metric}" if isinstance(self.method, ByJudge) else None
