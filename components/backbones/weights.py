"""The table of pretrained networks, and the download of their weights. Random weights never stand in for them."""

import os
from pathlib import Path

from ..errors import UserError

DINOV2 = "timm/vit_small_patch14_dinov2.lvd142m"
INCEPTION = "timm/inception_v3.tv_in1k"
RESNET18 = "timm/resnet18.a1_in1k"
VGG16 = "timm/vgg16.tv_in1k"
VGG19 = "timm/vgg19.tv_in1k"
VGGS = {"vgg16": VGG16, "vgg19": VGG19}

DEFAULT_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"
"""Gives a prediction network its features, unless the run names another `backbone`."""
DISCRIMINATOR_BACKBONE = "timm/resnet18.a1_in1k"
"""Gives the features for tandem's discriminator and perceptual loss."""

# Evaluation's backbones do not follow a run's settings, so that all runs' scores can be compared.
JUDGE_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"
"""Gives the features for the judge, KID and `suggest`."""
FID_BACKBONE = "timm/inception_v3.tv_in1k"
LPIPS_BACKBONE = VGGS["vgg16"]

FILE = "model.safetensors"
FOLDER_VARIABLE = "FEWPAIR_WEIGHTS"
"""Names a folder to look in first, for `<name>/model.safetensors`."""


def fetch(name: str) -> Path:
    """The file of these weights. Once it is in the Hugging Face cache, this makes no connection."""
    if (folder := os.environ.get(FOLDER_VARIABLE)) and (path := Path(folder, name, FILE)).is_file():
        return path
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, FILE))
    except Exception as error:  # The hub's client, the network and the disk each raise their own.
        raise UserError(
            f"the pretrained weights {name} are not on this machine and could not be downloaded "
            f"({type(error).__name__}). Run `fewpair download` where there is a network, then copy the Hugging Face "
            "cache (HF_HOME) here."
        ) from None
