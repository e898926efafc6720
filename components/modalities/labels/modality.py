"""The `labels` kind: its settings, and its conversions between files, class indices and encodings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor

from ...errors import UserError
from ..base import Encoding, Modality, ModalityConfig, channels_first
from ..colours import pack, unpack
from ..files import Picture, lossless_suffixes
from . import encodings
from .classes import IGNORED, Code, FileCodes, SavedAs, find_codes, fit_classes, format_code, read_labels
from .counts import ClassCounts, count_pixels


class LabelsConfig(ModalityConfig):
    """A label map as the user declares it."""

    kind: Literal["labels"] = "labels"
    ignore: tuple[Code, ...] = ()
    """Codes that mean "unlabelled". No loss or metric counts them."""
    classes: dict[Code, str] | None = None
    """A name for each code; a list names the ids from 0. Unset, the classes are the codes in the files."""

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        if value is None:
            return ()
        return value if isinstance(value, list | tuple) else (value,)

    @field_validator("classes", mode="before")
    @classmethod
    def _number_from_zero(cls, value: Any) -> Any:
        return dict(enumerate(value)) if isinstance(value, list | tuple) else value

    def pixels(self, picture: Picture) -> np.ndarray:
        return read_labels(picture)

    def measure(self, pixels: np.ndarray, picture: Picture) -> FileCodes:
        return find_codes(pixels, picture)

    def fit(self, train: Mapping[Path, FileCodes], held_out: Mapping[Path, FileCodes]) -> "Labels":
        fitted = fit_classes({**train, **held_out}, self.classes, self.ignore)
        return Labels(**fitted._asdict())


class Labels(LabelsConfig, Modality):
    """A label map with its classes. Values are class indices (N, 1, H, W), and `IGNORED` where unlabelled."""

    classes: dict[Code, str]
    colours: tuple[int, ...]
    saved_as: SavedAs = "ids"
    encoding: Encoding = "onehot"

    @property
    def encoded_channels(self) -> int:
        return len(self.classes) if self.is_categorical else 3

    @property
    def is_categorical(self) -> bool:
        return self.encoding == "onehot"

    @property
    def suffixes(self) -> tuple[str, ...]:
        return lossless_suffixes(self._dtype, 1)

    @property
    def nodata(self) -> int | None:
        """The first ignored id, or else the largest id that is not a class."""
        if self.saved_as == "colours":
            return None
        if self.ignore:
            return self.ignore[0]
        descending = range(np.iinfo(self._dtype).max, -1, -1)
        return next((code for code in descending if code not in self.classes), None)

    @property
    def _dtype(self) -> str:
        """The smallest type that holds the files' ids, or the channels of their colours."""
        if self.saved_as == "colours":
            return "uint8"
        codes = [*self.classes, *self.ignore]
        for dtype in ("uint8", "uint16"):
            if min(codes) >= 0 and max(codes) <= np.iinfo(dtype).max:
                return dtype
        return "int32"

    def encoded_as(self, encoding: Encoding) -> Self:
        return self.model_copy(update={"encoding": encoding})

    def to_values(self, pixels: np.ndarray) -> Tensor:
        coloured = self.saved_as == "colours"
        if pixels.shape[2] == 3 and not coloured:
            raise UserError("holds colours, and the model was trained on class ids")
        codes = pixels
        if coloured:
            rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3))  # A file of only greys has one channel.
            codes = pack(rgb)[..., None]
        class_codes = np.array(list(self.classes))
        indices = np.searchsorted(class_codes, codes).clip(max=len(class_codes) - 1)
        labelled = class_codes[indices] == codes
        unknown = np.setdiff1d(codes[~labelled], self.ignore)
        if len(unknown):
            raise UserError(f"holds {format_code(int(unknown[0]), coloured)}, which is not one of the classes")
        return channels_first(np.where(labelled, indices, IGNORED).astype(np.int16))

    def to_picture(self, values: Tensor) -> Picture:
        class_codes = np.array(list(self.classes))
        # The first ignored code goes last, where the index `IGNORED` selects it.
        lookup = np.append(class_codes, self.ignore[:1]).astype(np.int64)
        codes = lookup[values[0].cpu().numpy()]
        if self.saved_as == "colours":
            return Picture(unpack(codes))
        palette = None
        if self.saved_as == "palette" and self._dtype == "uint8":
            palette = np.zeros((256, 3), np.uint8)
            palette[class_codes] = unpack(np.array(self.colours))
        return Picture(codes.astype(self._dtype)[..., None], palette)

    def _class_pixels(self) -> Tensor:
        """Return the pixel that the files hold for each class: ids (K, 1) or colours (K, 3)."""
        codes = np.array(list(self.classes))
        if self.saved_as == "colours":
            return torch.from_numpy(unpack(codes))
        return torch.from_numpy(codes[:, None].astype(np.int32))

    def from_tensor(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        """A graph cannot raise an error, so a pixel that matches no class becomes unlabelled."""
        resized = super().from_tensor(pixels, size)
        matches = (resized[:, None] == self._class_pixels()[..., None, None]).all(2).int()  # (N, K, H, W)
        labelled = matches.amax(1, keepdim=True) > 0
        return torch.where(labelled, matches.argmax(1, keepdim=True), IGNORED)

    def to_tensor(self, values: Tensor) -> Tensor:
        return self._class_pixels()[values[:, 0]].permute(0, 3, 1, 2)

    def encode(self, values: Tensor) -> Tensor:
        if self.is_categorical:
            return encodings.encode_onehot(values, len(self.classes))
        return encodings.encode_palette(values, self.colours)

    def decode(self, encoded: Tensor) -> Tensor:
        if self.is_categorical:
            return encoded.argmax(1, keepdim=True)
        return encodings.decode_palette(encoded, self.colours)

    def confidence(self, encoded: Tensor) -> Tensor | None:
        """Return the probability of each pixel's most likely class. The palette encoding has no probabilities."""
        return encoded.amax(1, keepdim=True) if self.is_categorical else None

    def activate(self, output: Tensor, leak: float = 0) -> Tensor:
        if self.is_categorical:
            return encodings.softmax(output)
        return super().activate(output, leak)

    def distance(self, prediction: Tensor, target: Tensor, balanced: bool = True) -> Tensor:
        """Return the cross-entropy, or with the palette encoding, L1 between colours."""
        if self.is_categorical:
            return encodings.cross_entropy(prediction, target, balanced)
        return super().distance(prediction, target)

    def pixel_weights(self, encoded: Tensor) -> Tensor:
        if self.is_categorical:
            return encodings.balancing_weights(encoded)
        return super().pixel_weights(encoded)

    def pseudo_labels(self, prediction: Tensor, wanted: Tensor, given: Tensor) -> Tensor:
        """Return hard labels: one class for each pixel. Near-ties go to the class that is predicted too seldom."""
        if self.is_categorical:
            prediction = encodings.align_distribution(prediction, wanted, given)
        return self.encode(self.decode(prediction)).to(prediction.dtype)

    def with_holes(self, prediction: Tensor, real: Tensor) -> Tensor:
        if self.is_categorical:
            labelled = real.sum(1, keepdim=True)
            return prediction * labelled
        return prediction

    def summary(self, encoded: Tensor) -> Tensor:
        """Return the class histogram in [-1, 2], as square roots so that small classes count; or the mean colour."""
        means = super().summary(encoded)
        return 3 * means.sqrt() - 1 if self.is_categorical else means

    def rgb(self, encoded: Tensor) -> Tensor:
        return encodings.blend_colours(encoded, self.colours) if self.is_categorical else encoded

    def known(self, values: Tensor) -> Tensor:
        return values != IGNORED

    def sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        return count_pixels(prediction, truth, len(self.classes))

    def statistics(self, totals: Tensor) -> ClassCounts | None:
        correct, true, predicted = totals
        if true.sum() == 0:
            return None
        return ClassCounts(correct, true, predicted, list(self.classes.values()))
