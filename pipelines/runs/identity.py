"""What identifies a trained model: only what can change its weights.

That is the run's settings, the scenes that it sees, and the version of the code. Their hash is the run's fingerprint.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ...components import versions
from ...components.data.selection import select
from ...components.data.shards import Entry, Manifest, read_index
from ...components.errors import UserError
from ...components.modalities import Labels, Modality
from ...components.models.config import RunConfig
from ...components.models.table import MODELS
from ...components.stored import digest
from .code import code_hash

Identity = dict[str, Any]
"""JSON with the keys `settings`, `code` and `data`. A run's record keeps it, so a later run can say what changed."""


def settings_and_code(config: RunConfig) -> Identity:
    """Return the part of a run's identity that needs no shards.

    Unset keys are left out, so a release can add a setting whose default is None without retraining anything.
    """
    # A user's own model has no version number, so its source code is hashed.
    model = versions.MODELS.get(config.model) or code_hash(MODELS[config.model].__module__)
    return {
        "settings": config.model_dump(mode="json", exclude_none=True),
        "code": {"the training loop": versions.LOOP, "the model's code": model},
    }


@dataclass
class ShardIndex:
    """The manifest and the indexes of the splits that training reads."""

    manifest: Manifest
    train: list[Entry]
    val: list[Entry]
    _data_identities: dict[tuple[Any, ...], dict[str, str]] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(Manifest.load(folder), read_index(folder, "train"), read_index(folder, "val"))

    def identify(self, config: RunConfig) -> Identity:
        """Return the identity of a run with these settings on these shards."""
        key = (config.modalities, config.pairs, config.pair_seed, config.unpaired, config.select == "last")
        if key not in self._data_identities:  # A sweep asks for thousands of runs that see the same scenes.
            self._data_identities[key] = self._data_identity(config)
        return {**settings_and_code(config), "data": self._data_identities[key]}

    def _data_identity(self, config: RunConfig) -> dict[str, str]:
        """Hash each part of the data that the run reads. The keys are stored, and shown in messages."""
        manifest = self.manifest
        names = config.modalities
        for name in names:
            if name not in manifest.modalities:
                raise UserError(f"the shards have no modality '{name}'; run `fewpair prepare` again")
        selection = select(self.train, names, config.pairs, config.pair_seed, config.unpaired)

        def contents(positions: Iterable[int], modalities: Sequence[str]) -> list[Any]:
            return _contents((self.train[position] for position in positions), modalities)

        # A modality with no unpaired images uses the pairs' images instead, and those are hashed already.
        with_unpaired = [name for name in names if selection.unpaired[name] != selection.pairs]
        unpaired = {name: contents(selection.unpaired[name], [name]) for name in with_unpaired}
        groups = [[group, contents(positions, group)] for group, positions in selection.groups.items()]
        validation = [entry for entry in self.val if entry.members.keys() & set(names)]
        if config.select == "last":  # Validation then has no effect on which weights are kept.
            validation = []
        encodings = [_without_class_names(manifest.modalities[name]) for name in names]
        return {
            "its pairs": digest(contents(selection.pairs, names)),
            "its unpaired images": digest([unpaired, groups]),
            "its validation scenes": digest(_contents(validation, names)),
            "the modalities' classes, ranges or size": digest(
                [encodings, manifest.size, manifest.originals == "native"]
            ),
        }


def _contents(entries: Iterable[Entry], modalities: Sequence[str]) -> list[Any]:
    """Return the length and checksum of each scene's pixels. Names and offsets in the shards are left out."""
    return [[entry.members[name][1:] if name in entry.members else None for name in modalities] for entry in entries]


def _without_class_names(modality: Modality) -> dict[str, Any]:
    """Return a modality's fields with class ids alone, since renaming a class changes no weights."""
    fields = modality.model_dump(mode="json", exclude_none=True)
    if isinstance(modality, Labels):
        fields["classes"] = list(modality.classes)
    return fields


def changes(before: Identity | None, now: Identity) -> list[str]:
    """List what differs between two identities, as phrases for a message."""
    if before is None:
        return ["the version of fewpair"]
    found = [f"`{key}`" for key in _differing_keys(before["settings"], now["settings"])]
    for part in ("data", "code"):
        found += _differing_keys(before[part], now[part])
    return found


def _differing_keys(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """List the keys whose values differ. Nested keys are joined by dots."""
    keys = []
    for key in {**before, **now}:
        old, new = before.get(key), now.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            keys += [f"{key}.{inner}" for inner in _differing_keys(old, new)]
        elif old != new:
            keys.append(key)
    return keys
