"""A model's weights file. Identical tensors are stored once, and the metadata gives their other names.

safetensors' `save_model` does not serve. It writes a metadata entry for each alias, in an order that changes from run
to run, and it merges only tensors that share memory, not the equal copies that routes kept at different steps have.
"""

import hashlib
import json
from collections.abc import Hashable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..errors import UserError


def _content_key(tensor: Tensor) -> Hashable:
    """Return a key that two tensors share only if they are identical."""
    data = tensor.flatten().view(torch.uint8).numpy().data
    return tensor.dtype, tensor.shape, hashlib.sha256(data).digest()


def write_weights(tensors: Mapping[str, Tensor], path: Path) -> None:
    """Write tensors by name. The same tensors always give the same bytes."""
    first_names: dict[Hashable, str] = {}
    unique, aliases = {}, {}
    for name, tensor in tensors.items():
        tensor = tensor.cpu().contiguous()
        first_name = first_names.setdefault(_content_key(tensor), name)
        if first_name == name:
            unique[name] = tensor
        else:
            aliases[name] = first_name
    metadata = {"aliases": json.dumps(aliases)} if aliases else None
    save_file(unique, path, metadata)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Return each stored tensor under all of its names."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            metadata = file.metadata() or {}
        aliases = json.loads(metadata.get("aliases", "{}"))
        return tensors | {alias: tensors[name] for alias, name in aliases.items()}
    except (OSError, SafetensorError, RuntimeError, ValueError, KeyError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from None
