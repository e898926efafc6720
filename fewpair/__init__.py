"""Train image translators from a few aligned pairs and many unaligned images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .components.inference.sampler import Sampler
    from .components.inference.translator import Translator

__all__ = ["Sampler", "Translator"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `fewpair --help` does not wait for PyTorch.
    if name in __all__:
        return getattr(import_module(f".components.inference.{name.lower()}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
