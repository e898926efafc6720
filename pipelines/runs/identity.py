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
    """The part of a run's identity that needs no shards.

    Unset keys are left out, so a release can add a setting whose default is None without retraining anything.
    """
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
    _known: dict[tuple[Any, ...], dict[str, str]] = field(default_factory=dict)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(Manifest.load(folder), read_index(folder, "train"), read_index(folder, "val"))

    def identify(self, config: RunConfig) -> Identity:
        key = (config.modalities, config.pairs, config.pair_seed, config.unpaired, config.select == "last")
        if key not in self._known:  # A sweep asks for thousands of runs that see the same scenes.
            self._known[key] = self._data_seen_by(config)
        return {**settings_and_code(config), "data": self._known[key]}

    def _data_seen_by(self, config: RunConfig) -> dict[str, str]:
        manifest, names = self.manifest, config.modalities
        for name in names:
            if name not in manifest.modalities:
                raise UserError(f"the shards have no modality '{name}'; run `fewpair prepare` again")
        selection = select(self.train, names, config.pairs, config.pair_seed, config.unpaired)

        def contents(positions: Iterable[int], modalities: Sequence[str]) -> list[Any]:
            return _contents((self.train[position] for position in positions), modalities)

        # A modality with no unpaired images borrows the pairs', which are counted once.
        own_streams = [name for name in names if selection.unpaired[name] != selection.pairs]
        unpaired = {name: contents(selection.unpaired[name], [name]) for name in own_streams}
        groups = [[group, contents(positions, group)] for group, positions in selection.groups.items()]
        validation = [entry for entry in self.val if entry.members.keys() & set(names)]
        encodings = [_without_class_names(manifest.modalities[name]) for name in names]
        return {
            "its pairs": digest(contents(selection.pairs, names)),
            "its unpaired images": digest([unpaired, groups]),
            "its validation scenes": digest([] if config.select == "last" else _contents(validation, names)),
            "the modalities' classes, ranges or size": digest(
                [encodings, manifest.size, manifest.originals == "native"]
            ),
        }


def _contents(entries: Iterable[Entry], modalities: Sequence[str]) -> list[Any]:
    """The length and checksum of each scene's pixels. Names and places in the shards do not count."""
    return [[entry.members[name][1:] if name in entry.members else None for name in modalities] for entry in entries]


def _without_class_names(modality: Modality) -> dict[str, Any]:
    fields = modality.model_dump(mode="json", exclude_none=True)
    if isinstance(modality, Labels):
        fields["classes"] = list(modality.classes)
    return fields


def changes(before: Identity | None, now: Identity) -> list[str]:
    """What differs between two runs' identities, in words."""
    if before is None:
        return ["the version of fewpair"]
    found = [f"`{key}`" for key in _differing_keys(before["settings"], now["settings"])]
    for part in ("data", "code"):
        found += _differing_keys(before[part], now[part])
    return found


def _differing_keys(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    keys = []
    for key in {**before, **now}:
        old, new = before.get(key), now.get(key)
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            keys += [f"{key}.{inner}" for inner in _differing_keys(old, new)]
        elif old != new:
            keys.append(key)
    return keys
