"""Read and write a model folder: `model.json` and `weights.safetensors`."""

from pathlib import Path

from torch import nn

from ..errors import UserError
from ..networks.generators import Generator
from ..settings import parse
from ..stored import read_versioned, write_json
from .description import FORMAT, Description
from .upgrade import upgrade_from_format_2
from .weights import read_weights, write_weights

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"
_OLDEST_FORMAT = 2


def read_model(folder: Path) -> tuple[Description, dict[str, Generator]]:
    """Return a saved model's description and its networks, on the CPU. An older format is upgraded in memory."""
    path = folder / DESCRIPTION
    if not path.is_file():
        raise UserError(f"{folder} is not a model folder: it has no {DESCRIPTION}. Try results/<run>/model")
    content = read_versioned(path, FORMAT)
    if content["format"] < _OLDEST_FORMAT:
        raise UserError(f"{path} has format {content['format']}, which no release wrote; train the model again")
    tensors = read_weights(folder / WEIGHTS)
    if content["format"] == 2:
        try:
            content, tensors = upgrade_from_format_2(content, tensors)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged: {error!r}") from None

    description = parse(Description, content, str(path))
    networks = description.build()
    try:
        nn.ModuleDict(networks).load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"{folder / WEIGHTS} is damaged, or belongs to another model: {error}") from None
    return description, networks


def write_model(folder: Path, description: Description, networks: nn.Module) -> None:
    """Write a model in the newest format."""
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / DESCRIPTION, description.model_dump(mode="json"))
    write_weights(networks.state_dict(), folder / WEIGHTS)
