"""The versions that a client and a cluster must share. This module needs only the standard library."""

import sys
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version

_SAME_MINOR = ("torch", "ray")
_ANY_VERSION = (
    "filelock",
    "huggingface-hub",
    "imagecodecs",
    "mlflow",
    "optuna",
    "pillow",
    "psutil",
    "pyarrow",
    "pydantic",
    "rich",
    "ruamel.yaml",
    "safetensors",
    "tifffile",
    "timm",
    "torchmetrics",
)


def minor_version(full: str) -> str:
    """Return `2.61` for `2.61.1`."""
    return ".".join(full.split(".")[:2])


def versions() -> dict[str, str]:
    """Return this machine's versions, as exactly as they must match. A missing package is left out."""
    found = {"python": f"{sys.version_info.major}.{sys.version_info.minor}"}
    for name in (*_SAME_MINOR, *_ANY_VERSION):
        try:
            installed = version(name)
        except PackageNotFoundError:
            continue
        found[name] = minor_version(installed) if name in _SAME_MINOR else "installed"
    return found


def compare(client: Mapping[str, str], node: Mapping[str, str]) -> str | None:
    """Return a message that names each difference between a node's versions and the client's, or None."""
    differences = [
        f"{name} is {node.get(name, 'missing')} there and {wanted} on the client"
        for name, wanted in client.items()
        if node.get(name) != wanted
    ]
    fix = "install fewpair with the same constraints.txt on both"
    return f"{', '.join(differences)}; {fix}" if differences else None
