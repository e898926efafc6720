"""Train image translators from a few aligned pairs and many unaligned images."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .components.inference.translator import Translator

__all__ = ["Translator"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `fewpair --help` does not wait for PyTorch.
    if name == "Translator":
        from .components.inference.translator import Translator

        return Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
