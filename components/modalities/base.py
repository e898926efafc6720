"""What every kind of modality provides.

Data takes three forms:

- *pixels*: an array of height × width × channels in the user's own ids, colours or units. Shards hold these.
- *values*: a tensor of (batch ×) channels × height × width in the kind's terms: levels, class numbers, metres.
  Metrics compare these.
- *encoded*: the float tensor that networks take and give.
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


class ModalityConfig(Settings, ABC):
    """A modality as the user declares it: enough to read files, and to learn the rest from them."""

    kind: str

    spatial: ClassVar[bool] = True
    """Whether it has a height and a width."""

    @abstractmethod
    def pixels(self, picture: Picture) -> np.ndarray:
        """The part of a decoded file that this kind keeps."""

    def resize(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Take the nearest pixel, so that nothing is blended across classes or holes."""
        if pixels.shape[:2] == size:
            return pixels
        rows, columns = (_nearest(np.arange(new), new, old) for new, old in zip(size, pixels.shape, strict=False))
        return pixels[rows][:, columns]

    @abstractmethod
    def measure(self, pixels: np.ndarray, picture: Picture) -> Any:
        """What `fit` needs to know of one file, given its pixels as they are stored."""

    @abstractmethod
    def fit(self, train: Mapping[Path, Any], held_out: Mapping[Path, Any]) -> "Modality":
        """Complete the declaration from every file's measure. Ranges come from the training files alone."""


class Modality(ModalityConfig):
    """A modality fitted to a data set."""

    interpolation: ClassVar[str] = "nearest"
    """How values are sampled when augmentation moves them."""
    metrics: ClassVar[tuple[str, ...]]
    """The single numbers among its `scores`."""
    headline: ClassVar[str]
    """The metric that best sums up a translation into this kind."""
    is_image: ClassVar[bool] = False
    """Whether networks that were pretrained on photos can say how real it looks."""

    @property
    @abstractmethod
    def encoded_channels(self) -> int:
        """The number of encoded channels."""

    @property
    @abstractmethod
    def suffixes(self) -> tuple[str, ...]:
        """The file types that it may be written as, the default first."""

    @property
    def is_8bit_image(self) -> bool:
        """Whether it is an 8-bit picture, which is there to be looked at. All else is measurements or classes."""
        return False

    @property
    def is_categorical(self) -> bool:
        """Whether it is encoded as a choice among classes."""
        return False

    def encoded_as(self, encoding: Encoding) -> Self:
        """This modality under a run's choice of label encoding."""
        return self

    @abstractmethod
    def to_values(self, pixels: np.ndarray) -> Tensor: ...

    @abstractmethod
    def to_picture(self, values: Tensor) -> Picture:
        """One scene's values in the user's own ids, colours or units."""

    def from_tensor(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        """`resize` and `to_values` for an exported graph, on a batch with its channels first."""
        rows, columns = (_nearest(torch.arange(new), new, old) for new, old in zip(size, pixels.shape[2:], strict=True))
        return pixels.index_select(2, rows).index_select(3, columns)

    def to_tensor(self, values: Tensor) -> Tensor:
        """`to_picture` for such a batch: bytes for colours, 32-bit integers for ids, and otherwise floats."""
        return values

    @property
    def nodata(self) -> int | None:
        """What to write where the input knew nothing."""
        return 0

    @abstractmethod
    def encode(self, values: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, encoded: Tensor) -> Tensor: ...

    def confidence(self, encoded: Tensor) -> Tensor | None:
        """Return the confidence (N, 1, H, W) of an encoded prediction, or None if this kind has no such measure."""
        return None

    def activate(self, output: Tensor, leak: float = 0) -> Tensor:
        """Bring a network's last layer into the encoded range, or with a `leak`, near it."""
        output = full_precision(output)
        return output.tanh().add(output, alpha=leak) if leak else output.tanh()

    def jitter(self, encoded: Tensor, amounts: Tensor) -> Tensor:
        """Change brightness, contrast and saturation by `amounts` (batch × 3), where that has a meaning."""
        return encoded

    def distance(self, prediction: Tensor, target: Tensor, balanced: bool = True) -> Tensor:
        """The direct loss between encoded tensors: a mean over scenes, so that it splits exactly across workers.

        If it is `balanced`, what is rare in a scene weighs more.
        """
        return (prediction - target).abs().mean()

    def pixel_weights(self, encoded: Tensor) -> Tensor:
        """A weight for each pixel, with a mean of 1, that favours what is rare in its scene."""
        return torch.ones_like(encoded[:, :1])

    def pseudo_labels(self, prediction: Tensor, wanted: Tensor, given: Tensor) -> Tensor:
        """A prediction made to look like real data, whose channels have the means `wanted`, not the usual `given`."""
        return prediction

    def with_holes(self, prediction: Tensor, real: Tensor) -> Tensor:
        """`prediction` with the unknown pixels of `real`, so that a critic cannot tell the two apart by their holes."""
        return prediction

    def rgb(self, encoded: Tensor) -> Tensor:
        """Three differentiable channels in [-1, 1], for networks that were pretrained on photos."""
        return encoded[:, :3] if encoded.shape[1] >= 3 else encoded.mean(1, keepdim=True).expand(-1, 3, -1, -1)

    def draw(self, values: Tensor) -> Tensor:
        """8-bit RGB pictures of a batch, for people."""
        return ((self.rgb(self.encode(values)) + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)

    def to_view(self, values: Tensor) -> Picture:
        """That picture of a batch of one."""
        return Picture(self.draw(values)[0].permute(1, 2, 0).cpu().numpy())

    def summary(self, encoded: Tensor) -> Tensor:
        """A vector for each scene, to serve as a condition."""
        return encoded.mean((2, 3))

    @abstractmethod
    def sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """Sums over the known pixels, for each image of a batch of values. They add up over the parts of a scene."""

    def tally_of(self, sums: Tensor) -> Tensor:
        """Each scene's tally, from its sums. Tallies add up over a data set."""
        return sums

    def scene_sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """The tallies of a batch of whole scenes."""
        return self.tally_of(self.sums(prediction, truth))

    @abstractmethod
    def scores(self, scene_sums: Tensor) -> Scores:
        """The metrics of a summed tally. Empty if it holds no known pixel."""


def _nearest(places: Any, new: int, old: int) -> Any:
    return (2 * places + 1) * old // (2 * new)


def full_precision(tensor: Tensor) -> Tensor:
    """At least float32."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def channels_first(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.array(array.transpose(2, 0, 1), order="C"))


def to_dtype(values: Tensor, dtype: str) -> np.ndarray:
    """One scene's values as pixels, rounded and clipped if the type holds whole numbers."""
    array = values.permute(1, 2, 0).cpu().numpy()
    if np.dtype(dtype).kind in "ui":
        array = np.clip(np.rint(array.astype(np.float64)), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return array.astype(dtype)


def weighted_mean(losses: Tensor, weights: Tensor) -> Tensor:
    """The mean over scenes of each scene's weighted mean. A scene with no weight counts as zero."""
    return ((losses * weights).sum((1, 2, 3)) / weights.sum((1, 2, 3)).clamp_min(1e-6)).mean()
