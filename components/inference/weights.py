"""A model's weights file. A tensor that several routes share is stored once, and the metadata gives its other names."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from ..errors import UserError


def save_weights(networks: nn.Module, path: Path) -> None:
    first: dict[int, str] = {}
    tensors, aliases = {}, {}
    for name, tensor in networks.state_dict(keep_vars=True).items():
        if first.setdefault(id(tensor), name) == name:
            tensors[name] = tensor.detach().contiguous()
        else:
            aliases[name] = first[id(tensor)]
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
