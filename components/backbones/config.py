"""Which backbone a network uses, and at what scale. A saved model stores this in `model.json`."""

import math
from typing import Annotated, Self

from pydantic import AfterValidator, PositiveFloat

from ..errors import unknown
from ..settings import Settings
from .timm_networks import feature_level
from .weights import BACKBONES

_SMALLEST_PATCH = 4
"""A feature vector covers at least this many pixels of the image on each side."""


def _check_name(name: str) -> str:
    """Only names in the table reach timm, which would take others as addresses or folders to load from."""
    if name not in BACKBONES:
        raise ValueError(unknown("backbone", name, BACKBONES))
    return name


BackboneName = Annotated[str, AfterValidator(_check_name)]


class BackboneConfig(Settings):
    """A frozen backbone, and the scale of its input."""

    name: BackboneName
    zoom: PositiveFloat
    """Images are resized by this factor before the backbone takes them."""

    @classmethod
    def for_size(cls, name: str, size: tuple[int, int], patches: int) -> Self:
        """Choose the zoom that gives an image of `size` about `patches` × `patches` feature vectors."""
        stride = feature_level(name).stride
        zoom = patches * stride / math.sqrt(math.prod(size))
        return cls(name=name, zoom=min(zoom, stride / _SMALLEST_PATCH))
