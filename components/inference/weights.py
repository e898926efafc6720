"""A model's weights file. Identical tensors are stored once, and the metadata gives their other names."""

import hashlib
import json
from collections.abc import Hashable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ..errors import UserError


def _content(tensor: Tensor) -> Hashable:
    return tensor.dtype, tensor.shape, hashlib.sha256(tensor.flatten().view(torch.uint8).numpy().data).digest()


def save_weights(networks: nn.Module, path: Path) -> None:
    first: dict[Hashable, str] = {}
    tensors, aliases = {}, {}
    for name, tensor in networks.state_dict().items():
        tensor = tensor.cpu().contiguous()
        if (original := first.setdefault(_content(tensor), name)) == name:
            tensors[name] = tensor
        else:
            aliases[name] = original
    # One entry, since the order of several would change from run to run.
    save_file(tensors, path, {"aliases": json.dumps(aliases)} if aliases else None)


def load_weights(networks: nn.Module, path: Path) -> None:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            aliases = json.loads((file.metadata() or {}).get("aliases", "{}"))
        networks.load_state_dict(tensors | {name: tensors[original] for name, original in aliases.items()})
    except (OSError, SafetensorError, RuntimeError, ValueError, KeyError) as error:
        raise UserError(f"{path} is missing or damaged: {error}") from None
