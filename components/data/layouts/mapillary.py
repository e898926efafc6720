"""Mapillary Vistas, with the classes of version 1.2.

Its `testing` has no labels, so its `validation` is divided into `val` and `test`.
"""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...stored import read_json
from ..scenes import pictures_in
from .base import Found, Layout, with_standard_splits


class Mapillary(Layout):
    title = "Mapillary Vistas"

    def _config_file(self) -> Path | None:
        """Return the file that lists the classes. Its name depends on the release."""
        for name in ("config.json", "config_v1.2.json"):
            if (self.root / name).is_file():
                return self.root / name
        return None

    def fits(self) -> bool:
        return bool(self._config_file()) and (self.root / "training" / "images").is_dir()

    def modalities(self) -> dict[str, dict[str, Any] | None]:
        path = self._config_file()
        assert path
        try:
            labels = dict(enumerate(read_json(path)["labels"]))
            classes = {code: label["readable"] for code, label in labels.items() if label["evaluate"]}
        except (KeyError, TypeError):
            raise UserError(f"{path} does not list `labels` as Mapillary Vistas does") from None
        ignore = [code for code in labels if code not in classes]
        return {"photo": {"kind": "image"}, "labels": {"kind": "labels", "classes": classes, "ignore": ignore}}

    def find(self, modalities: Collection[str]) -> Iterable[Found]:
        found = [
            Found(split, modality, path.stem, path)
            for split in ("training", "validation")
            for modality, folder in (("photo", "images"), ("labels", "labels"), ("labels", "v1.2/labels"))
            for path in pictures_in(self.root / split / folder)
        ]
        return with_standard_splits(found, held_out="validation")
