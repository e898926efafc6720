"""A batch of real or pseudo-labelled pairs."""

from typing import NamedTuple

from torch import Tensor

from ...backbones.frozen import SceneFeatures


class Pairs(NamedTuple):
    """A batch of a route's inputs with their targets, which are either real or pseudo-labels."""

    source: Tensor
    """(N, source channels, H, W)"""
    target: Tensor
    """(N, target channels, H, W)"""
    features: SceneFeatures | None = None
    """The cached backbone features of `source`, if the route's network has a backbone."""
