"""Label maps: one class per pixel, saved as ids, palette indices or colours."""

import re
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import BeforeValidator, field_validator
from torch import Tensor

from ..errors import UserError, listing
from .base import Encoding, Modality, ModalityConfig, Scores, channels_first, full_precision, weighted_mean
from .colours import distinct_colours, pack, unpack
from .constants import constant
from .files import Picture, lossless_suffixes

MAX_CLASSES = 4096
IGNORED = -1
"""The class number of unlabelled pixels."""


def _code(value: Any) -> Any:
    return int(value[1:], 16) if isinstance(value, str) and re.fullmatch("#[0-9a-fA-F]{6}", value) else value


Code = Annotated[int, BeforeValidator(_code)]
"""What a file holds for a class: an id, or a colour written as "#rrggbb"."""


class _Measure(NamedTuple):
    codes: list[int]
    coloured: bool
    palette: dict[int, int]
    nodata: float | None


class LabelsConfig(ModalityConfig):
    kind: Literal["labels"] = "labels"
    ignore: tuple[Code, ...] = ()
    """Codes that mean "unlabelled". No loss or metric counts them."""
    classes: dict[Code, str] | None = None
    """A name for each code; a list names the ids from 0. Unset, the classes are the codes in the files."""

    @field_validator("ignore", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return () if value is None else value if isinstance(value, list | tuple) else (value,)

    @field_validator("classes", mode="before")
    @classmethod
    def _number_from_zero(cls, value: Any) -> Any:
        return dict(enumerate(value)) if isinstance(value, list | tuple) else value

    def pixels(self, picture: Picture) -> np.ndarray:
        pixels = picture.opaque()
        if picture.lossy:
            raise UserError("is a JPEG, whose compression invents classes; save label maps as PNG")
        if pixels.dtype.kind == "f":
            if not (np.isfinite(pixels).all() and (pixels == np.rint(pixels)).all()):
                raise UserError("holds fractions, and class ids are whole numbers")
            pixels = pixels.astype(np.int32)
        if pixels.shape[2] == 1 or (pixels == pixels[..., :1]).all():
            return pixels[..., :1]
        if pixels.shape[2] != 3 or pixels.dtype != np.uint8:
            raise UserError(f"has {pixels.shape[2]} channels of {pixels.dtype}; labels are ids or 8-bit RGB colours")
        return pixels

    def measure(self, pixels: np.ndarray, picture: Picture) -> _Measure:
        coloured = pixels.shape[2] == 3
        codes = np.unique(pack(pixels) if coloured else pixels)
        if len(codes) > MAX_CLASSES:
            raise UserError(f"holds {len(codes)} different values, and a label map may have {MAX_CLASSES}")
        colours = [] if picture.palette is None else pack(picture.palette[codes]).tolist()
        return _Measure(codes.tolist(), coloured, dict(zip(codes.tolist(), colours, strict=False)), picture.nodata)

    def fit(self, train: Mapping[Path, _Measure], held_out: Mapping[Path, _Measure]) -> "Labels":
        files = {**train, **held_out}
        coloured = any(measure.coloured for measure in files.values())
        palette = _shared_palette(files)
        if coloured and palette:
            with_colours = next(path for path, measure in files.items() if measure.coloured)
            with_palette = next(path for path, measure in files.items() if measure.palette)
            raise UserError(f"{with_colours} holds colours and {with_palette} palette indices; save them all one way")
        first_seen: dict[int, Path] = {}
        for path, measure in files.items():
            for code in measure.codes:
                first_seen.setdefault(code * 0x010101 if coloured and not measure.coloured else code, path)
        nodata = {
            int(m.nodata) for m in files.values() if not coloured and m.nodata is not None and m.nodata in m.codes
        }
        ignore = (*self.ignore, *sorted(nodata - {*self.ignore, *(self.classes or ())}))
        found = sorted(first_seen.keys() - set(ignore))
        declared = self.classes or {code: _spell(code, coloured) for code in found}
        if strays := [f"{first_seen[code]} holds {_spell(code, coloured)}" for code in found if code not in declared]:
            raise UserError(f"these values are in neither `classes` nor `ignore`:{listing(strays)}")
        classes = {code: name for code, name in sorted(declared.items()) if code not in self.ignore}
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise UserError(f"found {len(classes)} classes, and labels need 2 to {MAX_CLASSES}")
        if len(set(classes.values())) < len(classes):
            raise UserError("two classes have the same name")
        spare = distinct_colours(len(classes))
        colours = [code if coloured else palette.get(code, other) for code, other in zip(classes, spare, strict=True)]
        return Labels(
            ignore=ignore,
            classes=classes,
            saved_as="colours" if coloured else "palette" if palette else "ids",
            colours=tuple(colours if len(set(colours)) == len(colours) else spare),
        )


def _rarity(onehot: Tensor, numbers: Tensor) -> Tensor:
    """For each pixel, the inverse root of its class's area in its scene."""
    return (onehot.mean((2, 3)) + 1e-3).rsqrt().gather(1, numbers.flatten(1)).view_as(numbers)


def _spell(code: int, coloured: bool) -> str:
    return f"#{code:06x}" if coloured else str(code)


def _shared_palette(files: Mapping[Path, _Measure]) -> dict[int, int]:
    seen: dict[int, tuple[int, Path]] = {}
    for path, measure in files.items():
        for index, colour in measure.palette.items():
            first_colour, first_path = seen.setdefault(index, (colour, path))
            if colour != first_colour:
                raise UserError(
                    f"index {index} is #{first_colour:06x} in {first_path} and #{colour:06x} in {path}, so either "
                    "indices or colours could be the classes; save the files with one palette, or as RGB"
                )
    return {index: colour for index, (colour, _) in seen.items()}


class Labels(LabelsConfig, Modality):
    """Values number the classes from 0, in the order of their codes.

    Encoded `onehot`, a pixel is a probability for each class, and all zero if unlabelled.
    Encoded as `palette`, it is its class's colour, and black if unlabelled.
    """

    classes: dict[Code, str]
    colours: tuple[int, ...]
    saved_as: Literal["ids", "palette", "colours"] = "ids"
    encoding: Encoding = "onehot"

    metrics: ClassVar[tuple[str, ...]] = ("miou", "pixel_accuracy", "class_accuracy")
    headline: ClassVar[str] = "miou"

    @property
    def encoded_channels(self) -> int:
        return len(self.classes) if self.encoding == "onehot" else 3

    @property
    def is_categorical(self) -> bool:
        return self.encoding == "onehot"

    @property
    def _dtype(self) -> str:
        """The smallest type that holds the files' ids, or their colours' channels."""
        codes = [0] if self.saved_as == "colours" else [*self.classes, *self.ignore]
        return "int32" if min(codes) < 0 or max(codes) > 65535 else "uint16" if max(codes) > 255 else "uint8"

    @property
    def suffixes(self) -> tuple[str, ...]:
        return lossless_suffixes(self._dtype, 1)

    def encoded_as(self, encoding: Encoding) -> Self:
        return self.model_copy(update={"encoding": encoding})

    def to_values(self, pixels: np.ndarray) -> Tensor:
        coloured = self.saved_as == "colours"
        if pixels.shape[2] == 3 and not coloured:
            raise UserError("holds colours, and the model was trained on class ids")
        codes = pack(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))[..., None] if coloured else pixels
        known = np.array(list(self.classes))
        numbers = np.searchsorted(known, codes).clip(max=len(known) - 1)
        labelled = known[numbers] == codes
        if len(strays := np.setdiff1d(codes[~labelled], self.ignore)):
            raise UserError(f"holds {_spell(int(strays[0]), coloured)}, which is not one of the classes")
        return channels_first(np.where(labelled, numbers, IGNORED).astype(np.int16))

    def to_picture(self, values: Tensor) -> Picture:
        known = np.array(list(self.classes))
        codes = np.append(known, self.ignore[:1]).astype(np.int64)[values[0].cpu().numpy()]
        if self.saved_as == "colours":
            return Picture(unpack(codes))
        palette = None
        if self.saved_as == "palette" and self._dtype == "uint8":
            palette = np.zeros((256, 3), np.uint8)
            palette[known] = unpack(np.array(self.colours))
        return Picture(codes.astype(self._dtype)[..., None], palette)

    def _written(self) -> Tensor:
        """What the files hold for each class: a row of one id, or of three channels."""
        codes = np.array(list(self.classes))
        return torch.from_numpy(unpack(codes) if self.saved_as == "colours" else codes[:, None].astype(np.int32))

    def from_tensor(self, pixels: Tensor, size: tuple[int, int]) -> Tensor:
        """Whatever is no class is unlabelled."""
        matches = (super().from_tensor(pixels, size)[:, None] == self._written()[..., None, None]).all(2).int()
        return torch.where(matches.amax(1, keepdim=True) > 0, matches.argmax(1, keepdim=True), IGNORED)

    def to_tensor(self, values: Tensor) -> Tensor:
        return self._written()[values[:, 0]].permute(0, 3, 1, 2)

    @property
    def nodata(self) -> int | None:
        if self.saved_as == "colours":
            return None
        spare = (code for code in range(np.iinfo(self._dtype).max, -1, -1) if code not in self.classes)
        return next(chain(self.ignore, spare), None)

    def _palette(self, device: torch.device) -> Tensor:
        """The colours in [-1, 1], and then black, where `IGNORED` finds it."""
        rgb = tuple((colour >> 16, colour >> 8 & 255, colour & 255) for colour in (*self.colours, 0))
        return constant(rgb, device) / 127.5 - 1

    def encode(self, values: Tensor) -> Tensor:
        numbers = values[:, 0].long()
        if self.encoding == "palette":
            return self._palette(values.device)[numbers].permute(0, 3, 1, 2)
        return (
            (numbers[..., None] == torch.arange(self.encoded_channels, device=values.device))
            .float()
            .permute(0, 3, 1, 2)
        )

    def decode(self, encoded: Tensor) -> Tensor:
        if self.encoding == "palette":
            # The nearest colour c to a pixel p has the largest p·c − |c|²/2.
            palette = self._palette(encoded.device)[:-1].to(encoded.dtype)
            encoded = torch.einsum("nchw,kc->nkhw", encoded, palette) - palette.square().sum(1).view(-1, 1, 1) / 2
        return encoded.argmax(1, keepdim=True)

    def confidence(self, encoded: Tensor) -> Tensor | None:
        """Return the probability of each pixel's most likely class. The palette encoding has no probabilities."""
        return encoded.amax(1, keepdim=True) if self.encoding == "onehot" else None

    def activate(self, output: Tensor, leak: float = 0) -> Tensor:
        if self.encoding == "palette":
            return super().activate(output, leak)
        return full_precision(output).contiguous().softmax(1).contiguous(memory_format=torch.channels_last)

    def distance(self, prediction: Tensor, target: Tensor, balanced: bool = True) -> Tensor:
        """Cross-entropy, or L1 between colours."""
        if self.encoding == "palette":
            return super().distance(prediction, target)
        labelled, numbers = target.max(1, keepdim=True)
        weights = _rarity(target, numbers) * labelled if balanced else labelled
        return weighted_mean(-(prediction.gather(1, numbers) + 1e-12).log(), weights)

    def pixel_weights(self, encoded: Tensor) -> Tensor:
        if self.encoding == "palette":
            return super().pixel_weights(encoded)
        labelled, numbers = encoded.max(1, keepdim=True)
        weights = _rarity(encoded, numbers) * labelled + (1 - labelled)
        return weights / weights.mean((2, 3), keepdim=True)

    def pseudo_labels(self, prediction: Tensor, wanted: Tensor, given: Tensor) -> Tensor:
        """One class for each pixel. A class that is given too seldom wins close calls."""
        if self.encoding == "onehot":
            prediction = prediction * ((wanted + 1e-3) / (given + 1e-3)).view(-1, 1, 1)
        return self.encode(self.decode(prediction)).to(prediction.dtype)

    def summary(self, encoded: Tensor) -> Tensor:
        """The class histogram, as roots so that small classes count."""
        return 3 * super().summary(encoded).sqrt() - 1 if self.is_categorical else super().summary(encoded)

    def with_holes(self, prediction: Tensor, real: Tensor) -> Tensor:
        return prediction * real.sum(1, keepdim=True) if self.encoding == "onehot" else prediction

    def rgb(self, encoded: Tensor) -> Tensor:
        if self.encoding == "palette":
            return encoded
        return torch.einsum("nkhw,kc->nchw", encoded, self._palette(encoded.device)[:-1].to(encoded.dtype) + 1) - 1

    def sums(self, prediction: Tensor, truth: Tensor) -> Tensor:
        """For each class: the pixels that are right, that are truly of it, and that were given it."""
        prediction, truth = prediction.flatten(1).long(), truth.flatten(1).long()
        labelled = truth != IGNORED
        empty = torch.zeros(len(truth), len(self.classes), dtype=torch.float64, device=truth.device)
        counted = ((truth, labelled & (prediction == truth)), (truth, labelled), (prediction, labelled))
        return torch.stack([empty.scatter_add(1, of.clamp_min(0), where.double()) for of, where in counted], 1)

    def scores(self, scene_sums: Tensor) -> Scores:
        right, true, given = scene_sums
        if true.sum() == 0:
            return {}
        iou = right / (true + given - right)  # Not a number for a class that neither side has.
        return {
            "miou": iou.nanmean().item(),
            "pixel_accuracy": (right.sum() / true.sum()).item(),
            "class_accuracy": (right / true).nanmean().item(),
            "iou": {name: v.item() for name, v in zip(self.classes.values(), iou, strict=True) if not v.isnan()},
        }
