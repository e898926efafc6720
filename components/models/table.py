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
    """Return a run's full settings: the user's, laid over the model's preset. `where` is their key, for messages."""
    name = settings.get("model")
    preset = settings.get("preset", "small")
    prefix = f"{where}." if where else ""
    if name is None:
        raise UserError(f"{prefix}model: this key is required; choose from: {', '.join(MODELS)}")
    model = MODELS.get(str(name))
    if model is None:
        raise UserError(f"{prefix}model: {unknown('model', name, MODELS)}")
    if str(preset) not in model.presets:
        raise UserError(f"{prefix}preset: {unknown('preset', preset, model.presets)}")

    defaults = dict(model.presets[str(preset)])
    if "epochs" in settings:
        defaults["steps"] = None  # The preset's `steps` would win over the user's `epochs`.
    for key, value in settings.items():
        if _names_another_type(value, defaults.get(key)):
            defaults[key] = {}  # Settings for one type of network mean nothing to another.
    return parse(model.schema, merge(defaults, {**settings, "preset": preset}), where)


def _names_another_type(value: Any, default: Any) -> bool:
    """Whether the user's settings for a network name another `type` than the preset's do."""
    if not (isinstance(value, Mapping) and isinstance(default, Mapping)):
        return False
    return "type" in value and value["type"] != default.get("type")


def restore(dumped: Mapping[str, Any]) -> RunConfig:
    """Rebuild a run's full settings from their JSON dump."""
    return MODELS[dumped["model"]].schema.model_validate(dumped)
