"""Mapillary Vistas, with the classes of version 1.2. Its `testing` has no labels, so its `validation` is halved."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...stored import read_json
from ..scenes import pictures_in
from .base import Found, Layout, halved


class Mapillary(Layout):
    title = "Mapillary Vistas"

    def _config(self) -> Path | None:
        return next(
            (path for name in ("config.json", "config_v1.2.json") if (path := self.root / name).is_file()), None
        )

    def fits(self) -> bool:
        return bool(self._config()) and (self.root / "training" / "images").is_dir()

    def modalities(self) -> dict[str, dict[str, Any] | None]:
        path = self._config()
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
        halves = halved({file.name for file in found if file.split == "validation"})
        return [file._replace(split=halves[file.name] if file.split == "validation" else "train") for file in found]
