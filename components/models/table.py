"""Every model, by the name that `params.yaml` uses."""

from collections.abc import Mapping
from typing import Any

from ..errors import UserError, unknown
from ..settings import merge, parse
from .base import Model
from .config import RunConfig
from .multimodal.baselines import EncDec, EncDecs
from .multimodal.mae import Mae
from .multimodal.multimodal import Multimodal
from .tandem.model import Tandem
from .translation.cyclegan import CycleGan
from .translation.hybrid import Hybrid
from .translation.pix2pix import Pix2Pix

MODELS: dict[str, type[Model[Any, Any]]] = {
    "tandem": Tandem,
    "hybrid": Hybrid,
    "pix2pix": Pix2Pix,
    "cyclegan": CycleGan,
    "multimodal": Multimodal,
    "enc_dec": EncDec,
    "enc_decs": EncDecs,
    "mae": Mae,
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
        if isinstance(value, Mapping) and "type" in value and value["type"] != defaults.get(key, value).get("type"):
            defaults = {**defaults, key: {}}
    return parse(model.schema, merge(defaults, {**settings, "preset": preset}), where)


def restore(dumped: Mapping[str, Any]) -> RunConfig:
    """Full settings from their own JSON."""
    return MODELS[dumped["model"]].schema.model_validate(dumped)
