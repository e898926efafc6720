"""The judge: what the evaluation of every run needs from the real images, computed once.

It holds the real test images' features, for FID and KID. For each image modality that has labels it also holds a linear
segmenter on frozen DINOv2 features, which says how well a generated picture shows the labels that it was made from.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..data.store import Store, evenly_spaced
from ..errors import UserError
from ..modalities import Labels, Scores
from ..modalities.labels import IGNORED
from ..stored import read_versioned, write_json
from .backbones import Backbones
from .tiles import by_scene, repeated_pixels

FORMAT = 1
DESCRIPTION, TENSORS = "judge.json", "judge.safetensors"
MAX_FITTING_SCENES = 512
MAX_REFERENCE_SCENES = 5000


@dataclass
class Judge:
    data_hash: str
    tensors: dict[str, Tensor]
    """`<image>/fid` and `<image>/kid` are real features; `<image>/head/<labels>` is a segmenter."""
    real_scores: dict[str, Scores]
    """Each segmenter's scores on the real test images, and the number of scenes that it was fitted on."""

    @classmethod
    def fit(cls, shards: Path, backbones: Backbones) -> Self:
        train, test = Store(shards, "train"), Store(shards, "test")
        judge = cls(train.manifest.data_hash, {}, {})
        modalities = train.manifest.modalities
        for image in (name for name, modality in modalities.items() if modality.is_image):
            segmenters = {}
            for name, labels in modalities.items():
                if isinstance(labels, Labels) and (
                    scenes := evenly_spaced(train.having(image, name), MAX_FITTING_SCENES)
                ):
                    judge.tensors[head_key(image, name)] = _fit_head(train, scenes, image, name, backbones)
                    judge.real_scores[head_key(image, name)] = {"fitted_on": len(by_scene(train, scenes))}
                    segmenters[name] = labels
            judge._look_at_real(test, image, segmenters, backbones)
        return judge

    def _look_at_real(self, test: Store, image: str, segmenters: dict[str, Labels], backbones: Backbones) -> None:
        modality = test.manifest.modalities[image]
        fid, kid = [], []
        tallies: dict[str, list[Tensor]] = {name: [] for name in segmenters}
        for scenes in test.chunks(evenly_spaced(test.having(image), MAX_REFERENCE_SCENES)):
            pictures, repeated = test.stack(scenes, image), repeated_pixels(test, scenes)
            rgb = modality.rgb(modality.encode(pictures))
            token, patches = backbones.dino(rgb)
            if (distinct := distinct_rows(pictures, repeated)).any():
                kid.append(token.cpu()[distinct])
                fid.append(backbones.inception(rgb[distinct]).cpu())
            for name, labels in segmenters.items():
                if rows := [row for row, scene in enumerate(scenes) if name in test.entries[scene].members]:
                    truth = judged_labels(
                        test.stack([scenes[row] for row in rows], name), pictures[rows], repeated[rows]
                    )
                    tallies[name].append(
                        labels.scene_sums(self.segment(image, name, patches[rows], test.size).cpu(), truth)
                    )
        if fid:
            self.tensors |= {f"{image}/fid": torch.cat(fid), f"{image}/kid": torch.cat(kid)}
        for name, parts in tallies.items():
            if parts:
                self.real_scores[head_key(image, name)] |= segmenters[name].scores(torch.cat(parts).sum(0))

    def segment(self, image: str, labels: str, patches: Tensor, size: tuple[int, int]) -> Tensor:
        """Class numbers for each pixel, from DINOv2's patch tokens."""
        head = self.tensors[head_key(image, labels)].to(patches.device)
        logits = F.linear(patches, head[:, :-1], head[:, -1]).permute(0, 3, 1, 2)
        return F.interpolate(logits, size, mode="bilinear").argmax(1, keepdim=True)

    def save(self, folder: Path) -> None:
        save_file(self.tensors, folder / TENSORS)
        write_json(folder / DESCRIPTION, {"format": FORMAT, "data_hash": self.data_hash, "real": self.real_scores})

    @classmethod
    def load(cls, folder: Path, data_hash: str) -> Self:
        if not (folder / DESCRIPTION).is_file():
            raise UserError(f"there is no judge in {folder}; run `fewpair judge` first")
        description = read_versioned(folder / DESCRIPTION, FORMAT)
        if description["data_hash"] != data_hash:
            raise UserError("the judge was fitted on other data; run `fewpair judge` again")
        return cls(data_hash, load_file(folder / TENSORS), description["real"])


def head_key(image: str, labels: str) -> str:
    return f"{image}/head/{labels}"


def judged_labels(labels: Tensor, pictures: Tensor, repeated: Tensor) -> Tensor:
    """The labels, less the pixels that are holes in their pictures, or that an earlier tile has counted."""
    return labels.masked_fill(pictures.isnan().any(1, keepdim=True) | repeated, IGNORED)


def distinct_rows(pictures: Tensor, repeated: Tensor) -> Tensor:
    """A mask of the pictures that count in FID and KID: they overlap no earlier tile, and are not all holes."""
    return ~repeated.flatten(1).any(1) & ~pictures.isnan().flatten(1).all(1)


def _fit_head(train: Store, scenes: list[int], image: str, labels: str, backbones: Backbones) -> Tensor:
    """Logistic regression from each patch's token to its shares of the classes. The last column is the bias."""
    picture, classes = train.manifest.modalities[image], train.manifest.modalities[labels]
    inputs, targets = [], []
    for chunk in train.chunks(scenes):
        pictures = train.stack(chunk, image)
        _, patches = backbones.dino(picture.rgb(picture.encode(pictures)))
        truth = judged_labels(train.stack(chunk, labels), pictures, repeated_pixels(train, chunk))
        shares = F.adaptive_avg_pool2d(classes.encode(truth), (patches.shape[1], patches.shape[2]))
        inputs.append(patches.flatten(0, 2))
        targets.append(shares.permute(0, 2, 3, 1).flatten(0, 2).to(patches.device))
    features, target = torch.cat(inputs), torch.cat(targets)
    mean, deviation = features.mean(0), features.std(0) + 1e-6
    features = (features - mean) / deviation
    target = target * (target.mean(0) + 1e-4) ** -0.25  # Rare classes weigh a little more.
    target /= target.sum().clamp_min(1e-6)

    weight = torch.zeros(classes.encoded_channels, features.shape[1], device=features.device, requires_grad=True)
    bias = torch.zeros(classes.encoded_channels, device=features.device, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=60, history_size=20, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = (
            F.cross_entropy(F.linear(features, weight, bias), target, reduction="sum") + 1e-3 * weight.square().sum()
        )
        value.backward()
        return value.detach()

    optimiser.step(loss)
    scaled = weight.detach() / deviation
    return torch.cat([scaled, (bias.detach() - scaled @ mean)[:, None]], 1).cpu()
