"""A model folder as an MLflow model. It takes and gives picture files in base64, and holds no pickle.

Logged models name this module and its `_load_pyfunc`, so neither may move.
"""

import base64
import binascii
import platform
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..components.errors import UserError
from ..components.inference.translator import Translator
from ..components.modalities.files import write_picture

_REQUIREMENTS = (
    "mlflow",
    "imagecodecs",
    "numpy",
    "pillow",
    "pydantic",
    "safetensors",
    "scikit-image",
    "tifffile",
    "timm",
    "torch",
)
_PACKAGE = Path(__file__).parents[1]
_TIFF_SIGNATURES = (b"II", b"MM")


def add_flavour(folder: Path) -> None:
    """Make a model folder an MLflow model. The code goes with it, so that serving needs no install of fewpair."""
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    _copy_code(folder / "code" / _PACKAGE.name)
    # A local version, such as torch's "+cpu", is not on PyPI.
    pins = [f"{name}=={version(name).partition('+')[0]}\n" for name in _REQUIREMENTS]
    (folder / "requirements.txt").write_text("".join(pins))
    (folder / "python_env.yaml").write_text(
        f"python: {platform.python_version()}\nbuild_dependencies: [pip]\ndependencies: [-r requirements.txt]\n"
    )
    model = Model()
    add_to_model(model, __name__, data=".", code="code", python_env="python_env.yaml")
    model.save(folder / "MLmodel")


def _copy_code(destination: Path) -> None:
    """Copy the part of the package that serving imports."""
    for source in (_PACKAGE / "__init__.py", Path(__file__), *(_PACKAGE / "components").rglob("*.py")):
        copy = destination / source.relative_to(_PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)


class Served:
    """A translator behind MLflow's `pyfunc` interface."""

    def __init__(self, translator: Translator) -> None:
        self._translator = translator

    def predict(self, table: Any, params: Any = None) -> list[str]:
        """Translate each row of a table, and return the picture files in base64.

        A row has `image`, and `source` or `target` if the model has several routes.
        It may set `whole` or `tiles` to true, as in `Translator.translate`.
        """
        try:
            return [self._translate_row(row) for row in _rows(table)]
        except UserError as error:
            from mlflow import MlflowException

            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _translate_row(self, row: dict[Any, Any]) -> str:
        route = self._translator.route(row.get("source"), row.get("target"))
        try:
            content = base64.b64decode(row["image"])
        except (KeyError, TypeError, binascii.Error):
            raise UserError("each row needs an `image`: a picture file in base64") from None
        whole, tiles = row.get("whole", False), row.get("tiles", False)
        if whole not in (True, False) or tiles not in (True, False):
            raise UserError("`whole` and `tiles` must be true or false")

        target = self._translator.description.modalities[route.target]
        with tempfile.TemporaryDirectory() as folder:
            input_path = Path(folder, "input.tif" if content.startswith(_TIFF_SIGNATURES) else "input.png")
            input_path.write_bytes(content)
            picture = self._translator.picture(input_path, route, whole=whole, tiles=tiles)
            suffix = ".tif" if picture.georeferencing else target.suffixes[0]
            output_path = Path(folder, "output" + suffix)
            write_picture(output_path, picture)
            return base64.b64encode(output_path.read_bytes()).decode()


def _rows(table: Any) -> list[dict[Any, Any]]:
    """Return a table's rows without their empty cells. A column that only some rows give is NaN in the others."""
    import pandas

    records = pandas.DataFrame(table).to_dict("records")
    # For a cell that holds a list, `isna` gives an array.
    return [{key: value for key, value in row.items() if pandas.isna(value) is not True} for row in records]


def _load_pyfunc(folder: str) -> Served:
    """MLflow's entry point."""
    return Served(Translator.load(folder))
