"""The `export` command: an ONNX file for each of a model's routes."""

from pathlib import Path

from ..components.inference.export import export
from ..components.inference.translator import Translator
from .console import say


def run_export(model: Path, out: Path, source: str | None, target: str | None) -> None:
    translator = Translator.load(model, "cpu")
    for route in translator.routes(source, target):
        out.mkdir(parents=True, exist_ok=True)
        export(translator, route, path := out / f"{route.name}.onnx")
        say(f"Wrote {path}")
