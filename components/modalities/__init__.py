"""The kinds of modality. Each implements the `Modality` interface, so no model asks which kind it has."""

from typing import Annotated

from pydantic import Field

from .base import Encoding, Modality, ModalityConfig, Scores
from .depth import Depth, DepthConfig
from .image import Image, ImageConfig
from .labels import Labels, LabelsConfig
from .vector import Vector, VectorConfig

AnyModalityConfig = Annotated[ImageConfig | LabelsConfig | DepthConfig | VectorConfig, Field(discriminator="kind")]
AnyModality = Annotated[Image | Labels | Depth | Vector, Field(discriminator="kind")]

__all__ = [
    "AnyModality",
    "AnyModalityConfig",
    "Depth",
    "Encoding",
    "Image",
    "Labels",
    "Modality",
    "ModalityConfig",
    "Scores",
]
