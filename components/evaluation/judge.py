"""The judge: what every run's evaluation needs from the real images, computed once.

It holds two things:

- The backbone features of the real test images, for FID and KID.
- For each image modality that has labels, a linear segmentation head on a frozen backbone's patch tokens.
  It measures how well a generated image shows the labels that it was generated from.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..backbones.evaluation import Backbones
from ..data.store import Store, evenly_spaced
from ..errors import UserError
from ..metrics.table import pooled_scores
from ..modalities import Labels, Scores
from ..modalities.labels import IGNORED
from ..stored import read_versioned, write_json
from .tiles import by_scene, repeated_pixels

FORMAT = 1
DESCRIPTION = "judge.json"
TENSORS = "judge.safetensors"
MAX_FITTING_SCENES = 512
MAX_REFERENCE_SCENES = 5000
_WEIGHT_DECAY = 1e-3
_RARITY_EXPONENT = -0.25
"""A class weighs its share of the pixels to this power, so rare classes weigh a little more."""


def head_key(image: str, labels: str) -> str:
    """Name the head that segments one modality into another."""
    return f"{image}/head/{labels}"


def features_key(image: str, features: str) -> str:
    """Name a modality's real features, `fid` or `kid`."""
    return f"{image}/{features}"


@dataclass
class Judge:
    """The real images' features and the segmentation heads of one data set."""

    data_hash: str
    tensors: dict[str, Tensor]
    """Real features (N, D) by `features_key`, and heads (K, D + 1) by `head_key`. A head's last column is its bias."""
    real_scores: dict[str, Scores]
    """By `head_key`: the head's scores on the real test images, and the number of scenes that it was fitted on."""

    @classmethod
    def fit(cls, shards: Path, backbones: Backbones) -> Self:
        """Fit the heads on the training split, and then go through the test split's real images."""
        train, test = Store(shards, "train"), Store(shards, "test")
        judge = cls(train.manifest.data_hash, {}, {})
        modalities = train.manifest.modalities
        image_names = [name for name, modality in modalities.items() if modality.is_image]
        label_names = [name for name, modality in modalities.items() if isinstance(modality, Labels)]
        for image in image_names:
            fitted = []
            for labels in label_names:
                pairs = evenly_spaced(train.having(image, labels), MAX_FITTING_SCENES)
                if pairs:
                    features, class_shares = _patch_examples(train, pairs, image, labels, backbones)
                    judge.tensors[head_key(image, labels)] = _fit_head(features, class_shares)
                    judge.real_scores[head_key(image, labels)] = {"fitted_on": len(by_scene(train, pairs))}
                    fitted.append(labels)
            judge._add_real_images(test, image, fitted, backbones)
        return judge

    def _add_real_images(self, test: Store, image: str, label_names: list[str], backbones: Backbones) -> None:
        """Store the features of one modality's real test images, and each of its heads' scores on them."""
        modalities = test.manifest.modalities
        pooled_features, class_tokens = [], []
        tallies: dict[str, list[Tensor]] = {labels: [] for labels in label_names}
        for chunk in test.chunks(evenly_spaced(test.having(image), MAX_REFERENCE_SCENES)):
            images = test.stack(chunk, image)
            repeated = repeated_pixels(test, chunk)
            rgb = modalities[image].rgb(modalities[image].encode(images))
            class_token, patch_tokens = backbones.tokens(rgb)
            usable = usable_for_features(images, repeated)
            if usable.any():
                class_tokens.append(class_token.cpu()[usable])
                pooled_features.append(backbones.pooled(rgb[usable]).cpu())
            for labels in label_names:
                rows = [row for row, index in enumerate(chunk) if labels in test.entries[index].members]
                if rows:
                    truth = test.stack([chunk[row] for row in rows], labels)
                    truth = judged_labels(truth, images[rows], repeated[rows])
                    segmented = self.segment(image, labels, patch_tokens[rows], test.size).cpu()
                    tallies[labels].append(modalities[labels].scene_sums(segmented, truth))
        if pooled_features:
            self.tensors[features_key(image, "fid")] = torch.cat(pooled_features)
            self.tensors[features_key(image, "kid")] = torch.cat(class_tokens)
        for labels, batches in tallies.items():
            if batches:
                totals = torch.cat(batches).sum(0)
                self.real_scores[head_key(image, labels)] |= pooled_scores(modalities[labels], totals)

    def segment(self, image: str, labels: str, patch_tokens: Tensor, size: tuple[int, int]) -> Tensor:
        """Predict class indices (N, 1, H, W) of this size from patch tokens (N, rows, columns, D)."""
        head = self.tensors[head_key(image, labels)].to(patch_tokens.device)
        weight, bias = head[:, :-1], head[:, -1]
        logits = F.linear(patch_tokens, weight, bias).permute(0, 3, 1, 2)
        return F.interpolate(logits, size, mode="bilinear").argmax(1, keepdim=True)

    def save(self, folder: Path) -> None:
        save_file(self.tensors, folder / TENSORS)
        write_json(folder / DESCRIPTION, {"format": FORMAT, "data_hash": self.data_hash, "real": self.real_scores})

    @classmethod
    def load(cls, folder: Path, data_hash: str) -> Self:
        """Read a saved judge, which must have been fitted on the data with this hash."""
        if not (folder / DESCRIPTION).is_file():
            raise UserError(f"there is no judge in {folder}; run `fewpair judge` first")
        description = read_versioned(folder / DESCRIPTION, FORMAT)
        if description["data_hash"] != data_hash:
            raise UserError("the judge was fitted on other data; run `fewpair judge` again")
        return cls(data_hash, load_file(folder / TENSORS), description["real"])


def judged_labels(labels: Tensor, images: Tensor, repeated: Tensor) -> Tensor:
    """Mark labels (N, 1, H, W) as ignored where the image has a hole, or where an earlier tile has counted them."""
    holes = images.isnan().any(1, keepdim=True)
    return labels.masked_fill(holes | repeated, IGNORED)


def usable_for_features(images: Tensor, repeated: Tensor) -> Tensor:
    """Return a mask (N,) of the images that FID and KID count: they overlap no earlier tile, and are not all holes."""
    overlaps = repeated.flatten(1).any(1)
    all_holes = images.isnan().flatten(1).all(1)
    return ~overlaps & ~all_holes


def _patch_examples(
    train: Store, pairs: list[int], image: str, labels: str, backbones: Backbones
) -> tuple[Tensor, Tensor]:
    """Return the token (P, D) of every patch of these pairs, and each class's share (P, K) of that patch's pixels."""
    image_modality, label_modality = train.manifest.modalities[image], train.manifest.modalities[labels]
    features, class_shares = [], []
    for chunk in train.chunks(pairs):
        images = train.stack(chunk, image)
        _, patch_tokens = backbones.tokens(image_modality.rgb(image_modality.encode(images)))
        truth = judged_labels(train.stack(chunk, labels), images, repeated_pixels(train, chunk))
        _, rows, columns, _ = patch_tokens.shape
        shares = F.adaptive_avg_pool2d(label_modality.encode(truth), (rows, columns))
        features.append(patch_tokens.flatten(0, 2))
        class_shares.append(shares.permute(0, 2, 3, 1).flatten(0, 2).to(patch_tokens.device))
    return torch.cat(features), torch.cat(class_shares)


def _fit_head(features: Tensor, class_shares: Tensor) -> Tensor:
    """Fit logistic regression from features (P, D) to class shares (P, K). Return weights and bias as (K, D + 1)."""
    mean = features.mean(0)
    deviation = features.std(0) + 1e-6
    features = (features - mean) / deviation
    targets = class_shares * (class_shares.mean(0) + 1e-4) ** _RARITY_EXPONENT
    targets /= targets.sum().clamp_min(1e-6)  # The summed cross-entropy is then a weighted mean.

    class_count = targets.shape[1]
    weight = torch.zeros(class_count, features.shape[1], device=features.device, requires_grad=True)
    bias = torch.zeros(class_count, device=features.device, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=60, history_size=20, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        logits = F.linear(features, weight, bias)
        loss = F.cross_entropy(logits, targets, reduction="sum") + _WEIGHT_DECAY * weight.square().sum()
        loss.backward()
        return loss.detach()

    optimiser.step(closure)
    # Fold the standardisation into the head, so that it takes raw features.
    raw_weight = weight.detach() / deviation
    raw_bias = bias.detach() - raw_weight @ mean
    return torch.cat([raw_weight, raw_bias[:, None]], 1).cpu()
