"""A model folder as an MLflow model. It takes and gives picture files in base64, and holds no pickle."""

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

_NEEDED = (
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


def add_flavour(folder: Path) -> None:
    """The code goes with the model, so that serving it needs no install of fewpair."""
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    for source in (_PACKAGE / "__init__.py", Path(__file__), *(_PACKAGE / "components").rglob("*.py")):
        (copy := folder / "code" / _PACKAGE.name / source.relative_to(_PACKAGE)).parent.mkdir(
            parents=True, exist_ok=True
        )
        shutil.copyfile(source, copy)
    (folder / "requirements.txt").write_text(
        "".join(f"{name}=={version(name).partition('+')[0]}\n" for name in _NEEDED)
    )
    environment = (
        f"python: {platform.python_version()}\nbuild_dependencies: [pip]\ndependencies: [-r requirements.txt]\n"
    )
    (folder / "python_env.yaml").write_text(environment)
    add_to_model(model := Model(), __name__, data=".", code="code", python_env="python_env.yaml")
    model.save(folder / "MLmodel")


class Served:
    def __init__(self, translator: Translator) -> None:
        self._translator = translator

    def predict(self, table: Any, params: Any = None) -> list[str]:
        """`table` has a column `image`, and `source` or `target` if the model has several routes.

        A row may set `whole` or `tiles` to true, as in `Translator.translate`.
        """
        import pandas

        try:
            rows = pandas.DataFrame(table).to_dict("records")
            # A column that only some rows give is NaN in the others.
            return [self._answer({key: v for key, v in row.items() if pandas.isna(v) is not True}) for row in rows]
        except UserError as error:
            from mlflow import MlflowException

            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _answer(self, row: dict[Any, Any]) -> str:
        route = self._translator.route(row.get("source"), row.get("target"))
        try:
            content = base64.b64decode(row["image"])
        except (KeyError, TypeError, binascii.Error):
            raise UserError("each row needs an `image`: a picture file in base64") from None
        whole, tiles = row.get("whole", False), row.get("tiles", False)
        if whole not in (True, False) or tiles not in (True, False):
            raise UserError("`whole` and `tiles` must be true or false")
        with tempfile.TemporaryDirectory() as folder:
            given = Path(folder, "input.tif" if content.startswith((b"II", b"MM")) else "input.png")
            given.write_bytes(content)
            picture = self._translator.picture(given, route, whole=whole, tiles=tiles)
            usual = self._translator.description.modalities[route.target].suffixes[0]
            write_picture(out := Path(folder, "output" + (".tif" if picture.georeferencing else usual)), picture)
            return base64.b64encode(out.read_bytes()).decode()


def _load_pyfunc(folder: str) -> Served:
    return Served(Translator.load(folder))
