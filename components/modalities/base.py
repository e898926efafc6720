"""The interface that every kind of modality implements.

Data takes three forms:

- *pixels*: an array (H, W, C) in the user's own ids, colours or units. Shards hold these.
- *values*: a tensor (C, H, W) or (N, C, H, W) in the kind's terms: intensities, class indices, metres.
  Metrics compare these.
- *encoded*: the float tensor (N, C, H, W) that networks take and give.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from ..settings import Settings
from .files import Picture

Encoding = Literal["onehot", "palette"]
Scores = dict[str, Any]
"""A route's scores by metric name, and whatever is recorded beside them."""


class ModalityConfig(Settings, ABC):
    """A modality as the user declares it: enough to read its files, and to fit the rest to them."""

    kind: str

    spatial: ClassVar[bool] = True
    """Whether it has a height and a width."""

    @abstractmethod
    def pixels(self, picture: Picture) -> np.ndarray:
        """Return the pixels (H, W, C) that this kind keeps of a decoded file."""

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Resize by nearest neighbour, so that nothing is blended across classes or holes."""
        if pixels.shape[:2] == size:
            return pixels
        height, width = size
        rows = _nearest_source(np.arange(height), height, pixels.shape[0])
        columns = _nearest_source(np.arange(width), width, pixels.shape[1])
        return pixels[rows][:, columns]

    @abstractmethod
    def measure(self, pixels: np.ndarray, picture: Picture) -> Any:
        """Return what `fit` needs to know of one file, given its pixels as they will be stored."""

    @abstractmethod
    def fit(self, train: Mapping[Path, Any], held_out: Mapping[Path, Any]) -> "Modality":
        """Complete the declaration from each file's `measure`. Ranges come from the training files alone."""


class Modality(ModalityConfig):
    """A modality fitted to a data set."""

    interpolation: ClassVar[str] = "nearest"
    """How geometric augmentation resamples it."""
    is_image: ClassVar[bool] = False
    """Whether backbones that were pretrained on photos can say how realistic it is."""

    @property
    @abstractmethod
    def encoded_channels(self) -> int:
        """The number of channels that networks see."""

    @property
    @abstractmethod
    def suffixes(self) -> tuple[str, ...]:
        """The file types that it may be written as, the default first."""

    @property
    def is_8bit_image(self) -> bool:
        """Whether it is an ordinary 8-bit grey or RGB image. Anything else holds measurements or classes."""
        return False

    @property
    def is_categorical(self) -> bool:
        """Whether it is encoded as class probabilities."""
        return False

    @property
    def nodata(self) -> int | None:
        """The value to write where the input had no data. None if the output's files have no value to spare."""
        return 0

    def encoded_as(self, encoding: Encoding) -> Self:
        """Return this modality with a run's choice of label encoding."""
        return self

    # Between pixels, values and the encoding.

    @abstractmethod
    def to_values(self, pixels: np.ndarray) -> Tensor:
        """Convert one scene's pixels (H, W, C) to values (C, H, W)."""

    @abstractmethod
    def to_picture(self, values: Tensor) -> Picture:
        """Convert one scene's values (C, H, W) back to the user's own ids, colours or units."""

    def from_tensor(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        """Do `resize` and `to_values` inside an exported graph, on pixels (N, C, H, W)."""
        height, width = size
        rows = _nearest_source(torch.arange(height), height, pixels.shape[2])
        columns = _nearest_source(torch.arange(width), width, pixels.shape[3])
        return pixels.index_select(2, rows).index_select(3, columns)

    def to_tensor(self, values: Tensor) -> Tensor:
        """Do `to_picture` inside an exported graph. Colours become uint8, ids int32, and all else floats."""
        return values

    @abstractmethod
    def encode(self, values: Tensor) -> Tensor:
        """Convert a batch of values to what networks take."""

    @abstractmethod
    def decode(self, encoded: Tensor) -> Tensor:
        """Convert an encoded batch, such as a prediction, to values."""

    def confidence(self, encoded: Tensor) -> Tensor | None:
        """Return the confidence (N, 1, H, W) of an encoded prediction, or None if this kind has no such measure."""
        return None

    # Training.

    def activate(self, output: Tensor, leak: float = 0) -> Tensor:
        """Apply the output activation to a network's logits: tanh(x) + leak · x, which a leak keeps from saturating."""
        output = full_precision(output)
        return output.tanh().add(output, alpha=leak) if leak else output.tanh()

    def jitter(self, encoded: Tensor, amounts: Tensor) -> Tensor:
        """Change brightness, contrast and saturation by `amounts` (N, 3), if this kind has them."""
        return encoded

    def distance(self, prediction: Tensor, target: Tensor, balanced: bool = True) -> Tensor:
        """Return the supervised loss between two encoded batches. By default it is L1.

        It is a mean over scenes, so that it splits exactly across workers.
        If it is `balanced`, classes that are rare in a scene weigh more.
        """
        return (prediction - target).abs().mean()

    def pixel_weights(self, encoded: Tensor) -> Tensor:
        """Return loss weights (N, 1, H, W), with a mean of 1, that favour the classes that are rare in a scene."""
        return torch.ones_like(encoded[:, :1])

    def pseudo_labels(self, prediction: Tensor, wanted: Tensor, given: Tensor) -> Tensor:
        """Turn an encoded prediction into a training target that is encoded like real data.

        `wanted` (C,) has each channel's mean in real data, and `given` (C,) has its usual mean in predictions.
        """
        return prediction

    def with_holes(self, prediction: Tensor, real: Tensor) -> Tensor:
        """Copy the holes of `real` into `prediction`, so that a discriminator cannot tell them apart by holes."""
        return prediction

    def summary(self, encoded: Tensor) -> Tensor:
        """Pool each scene into a vector (N, C), on which a generator can be conditioned."""
        return encoded.mean((2, 3))

    # Display.

    def rgb(self, encoded: Tensor) -> Tensor:
        """Return differentiable RGB (N, 3, H, W) in [-1, 1], for backbones that were pretrained on photos."""
        if encoded.shape[1] >= 3:
            return encoded[:, :3]
        return encoded.mean(1, keepdim=True).expand(-1, 3, -1, -1)

    def draw(self, values: Tensor) -> Tensor:
        """Render a batch of values as 8-bit RGB (N, 3, H, W), for display."""
        rgb = self.rgb(self.encode(values))
        return ((rgb + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)

    def to_view(self, values: Tensor) -> Picture:
        """Render a batch of one scene as a picture that can be saved."""
        return Picture(self.draw(values)[0].permute(1, 2, 0).cpu().numpy())

    # The statistics behind pooled metrics, in order: `sums`, `tally_of`, `statistics`.

    def known(self, values: Tensor) -> Tensor:
        """Return a mask (N, 1, H, W) of the pixels that are neither holes nor unlabelled."""
        return ~values.isnan().any(1, keepdim=True)

    @abstractmethod
    def sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """Sum errors or counts over the known pixels of each image, given two batches of values.

        The result is (N, ...). The sums of a scene's tiles add up to those of the scene.
        """

    def tally_of(self, sums: Tensor) -> Tensor:
        """Convert whole scenes' sums (N, ...) to tallies: what each scene adds to the totals of a data set."""
        return sums

    def scene_sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """Return the tallies of a batch of whole scenes."""
        return self.tally_of(self.sums(prediction, truth))

    @abstractmethod
    def statistics(self, totals: Tensor) -> Any:
        """Unpack summed tallies into the named tuple that pooled metrics take. None if no pixel was known."""


def _nearest_source(indices: Any, new_length: int, old_length: int) -> Any:
    """Map indices along a resized axis to the source pixels that hold their centres."""
    return (2 * indices + 1) * old_length // (2 * new_length)


def full_precision(tensor: Tensor) -> Tensor:
    """Cast half precision up to float32, and leave float64 as it is."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def channels_first(array: np.ndarray) -> Tensor:
    """Copy an array (H, W, C) into a tensor (C, H, W)."""
    return torch.from_numpy(np.array(array.transpose(2, 0, 1), order="C"))


def to_dtype(values: Tensor, dtype: str) -> np.ndarray:
    """Convert values (C, H, W) to pixels (H, W, C) of this type. Integers are rounded and clipped."""
    array = values.permute(1, 2, 0).cpu().numpy()
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        array = np.clip(np.rint(array.astype(np.float64)), limits.min, limits.max)
    return array.astype(dtype)


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Average each scene's weighted mean of losses (N, C, H, W). A scene with no weight counts as zero."""
    per_scene = (losses * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3)).clamp_min(1e-6)
    return per_scene.mean()
