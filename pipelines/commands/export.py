"""The `export` command: an ONNX file for each of a model's routes."""

from pathlib import Path

from ...components.inference.export import check_exportable, export
from ...components.inference.translator import Translator
from ..console import say
from ..files.outputs import Outputs


def run_export(model: Path, out: Path, source: str | None, target: str | None, overwrite: bool = False) -> None:
    """Export the routes from `source` to `target`. Either may be None, for any. All are checked first."""
    translator = Translator.load(model, "cpu")
    routes = {out / f"{route.name}.onnx": route for route in translator.routes(source, target)}
    for route in routes.values():
        check_exportable(translator.description, route)
    with Outputs(routes, Translator.files(model), overwrite) as outputs:
        for path, route in routes.items():
            with outputs.writing(path) as temporary:
                export(translator, route, temporary)
            say(f"Wrote {path}")
