"""Every model, by the name that `params.yaml` uses."""

from collections.abc import Mapping
from typing import Any

from ..errors import UserError, unknown
from ..settings import merge, parse
from .base import Model
from .config import RunConfig
from .latent.aae import Aae
from .latent.ae import Ae, Vae
from .latent.avb import Avb
from .latent.bigan import Ali, BiGan
from .latent.cogan import CoGan
from .latent.gan import DcGan, Gan
from .latent.stackgan import StackGan
from .latent.stackgan_pp import StackGanPp
from .latent.vae_gan import VaeGan
from .multimodal.baselines import EncDec, EncDecs
from .multimodal.mae import Mae
from .multimodal.multimodal import Multimodal
from .tandem.model import Tandem
from .translation.cyclegan import CycleGan
from .translation.discogan import DiscoGan
from .translation.dualgan import DualGan
from .translation.hybrid import Hybrid
from .translation.pix2pix import Pix2Pix
from .translation.pix2pixhd import Pix2PixHd
from .translation.triangle_gan import TriangleGan
from .translation.unit import Unit

MODELS: dict[str, type[Model[Any, Any]]] = {
    "tandem": Tandem,
    "hybrid": Hybrid,
    "pix2pix": Pix2Pix,
    "cyclegan": CycleGan,
    "multimodal": Multimodal,
    "enc_dec": EncDec,
    "enc_decs": EncDecs,
    "mae": Mae,
    "pix2pixhd": Pix2PixHd,
    "discogan": DiscoGan,
    "dualgan": DualGan,
    "unit": Unit,
    "triangle_gan": TriangleGan,
    "cogan": CoGan,
    "ae": Ae,
    "vae": Vae,
    "gan": Gan,
    "dcgan": DcGan,
    "stackgan": StackGan,
    "stackgan_pp": StackGanPp,
    "vae_gan": VaeGan,
    "aae": Aae,
    "avb": Avb,
    "ali": Ali,
    "bigan": BiGan,
}


def resolve(settings: Mapping[str, Any], where: str = "") -> RunConfig:
    """A run's full settings: the user's, laid over the model's preset."""
    name, preset = settings.get("model"), settings.get("preset", "small")
    prefix = f"{where}." if where else ""
    if name is None:
        raise UserError(f"{prefix}model: this key is required; choose from: {', '.join(MODELS)}")
    if (model := MODELS.get(str(name))) is None:
        raise UserError(f"{prefix}model: {unknown('model', name, MODELS)}")
    if (defaults := model.presets.get(str(preset))) is None:
        raise UserError(f"{prefix}preset: {unknown('preset', preset, model.presets)}")
    if "epochs" in settings:
        defaults = {**defaults, "steps": None}
    for key, value in settings.items():
        # Settings for one type of network mean nothing to another.
        preset_value = defaults.get(key)
        both_nested = isinstance(value, Mapping) and isinstance(preset_value, Mapping)
        if both_nested and "type" in value and value["type"] != defaults[key].get("type"):
            defaults = {**defaults, key: {}}
    return parse(model.schema, merge(defaults, {**settings, "preset": preset}), where)


def restore(dumped: Mapping[str, Any]) -> RunConfig:
    """Full settings from their own JSON."""
    return MODELS[dumped["model"]].schema.model_validate(dumped)
