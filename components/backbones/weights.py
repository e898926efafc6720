"""The table of pretrained networks, and the download of their weights. Random weights never stand in for them."""

import os
from pathlib import Path

from ..errors import UserError

BACKBONES = {
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": "c04b5193082a8d5b0c4856c7937384a48136c5de",
    "timm/vit_base_patch14_dinov2.lvd142m": "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/convnext_tiny.fb_in22k": "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
}
"""What a run's `backbone` may name, with the Hugging Face revision of each. To add a backbone, add a line."""

REVISIONS = {
    **BACKBONES,
    "timm/inception_v3.tv_in1k": "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "timm/vgg19.tv_in1k": "main",  # Not pinned: no revision of it has been tested.
}
"""Every pretrained network, including those that serve only losses and metrics."""

VGGS = {"vgg16": "timm/vgg16.tv_in1k", "vgg19": "timm/vgg19.tv_in1k"}
"""What a run's `vgg` may name."""
DEFAULT_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"
"""Gives a prediction network its features, unless the run names another `backbone`."""
FORMAT_2_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"
"""The backbone in saved models of format 2, which do not name theirs."""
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
    """Return the file of these weights. Once it is in the Hugging Face cache, this makes no connection."""
    folder = os.environ.get(FOLDER_VARIABLE)
    if folder and Path(folder, name, FILE).is_file():
        return Path(folder, name, FILE)

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    revision = REVISIONS[name]
    try:
        cached = try_to_load_from_cache(name, FILE, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(name, FILE, revision=revision))
    except Exception as error:  # The hub's client, the network and the disk each raise their own.
        raise UserError(
            f"the pretrained weights {name} are not on this machine and could not be downloaded "
            f"({type(error).__name__}). Run `fewpair download` where there is a network, then copy the Hugging Face "
            "cache (HF_HOME) here."
        ) from None
