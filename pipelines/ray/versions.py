"""The versions that a client and a cluster must share. This module needs only the standard library."""

import sys
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version

_SAME_MINOR = ("torch", "ray")
_ANY_VERSION = (
    *("filelock", "huggingface-hub", "imagecodecs", "mlflow", "optuna", "pillow", "psutil", "pyarrow", "pydantic"),
    *("rich", "ruamel.yaml", "safetensors", "tifffile", "timm", "torchmetrics"),
)


def versions() -> dict[str, str]:
    found = {"python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    for name in (*_SAME_MINOR, *_ANY_VERSION):
        try:
            minor = ".".join(version(name).split(".")[:2])
        except PackageNotFoundError:
            continue
        found[name] = minor if name in _SAME_MINOR else "installed"
    return found


def compare(client: Mapping[str, str], node: Mapping[str, str]) -> str | None:
    """A message if the node differs from the client."""
    differences = [
        f"{name} is {node.get(name, 'missing')} there and {wanted} on the client"
        for name, wanted in client.items()
        if node.get(name) != wanted
    ]
    fix = "install fewpair with the same constraints.txt on both"
    return f"{', '.join(differences)}; {fix}" if differences else None
