"""A hash of the code that a stage runs, so that an edit or an upgrade reruns just the stages that it reaches."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ..components.stored import digest

_ROOT = Path(__file__).parent.parent
_PACKAGE = __name__.partition(".")[0]
_NOT_FOLLOWED = "components.models.table"
"""It imports every model, and a run depends on its own alone."""


def code_hash(*modules: str) -> str:
    """Covers the modules and all of `components` that they import. Comments and layout do not count."""
    seen: dict[str, str] = {}
    waiting = [module.removeprefix(f"{_PACKAGE}.") for module in modules]
    while waiting:
        if (module := waiting.pop()) not in seen:
            seen[module], imports = _read(module)
            waiting += [name for name in imports if name.startswith("components") and name != _NOT_FOLLOWED]
    return digest(seen)


def _file(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


@cache
def _read(module: str) -> tuple[str, list[str]]:
    path = _file(module)
    assert path, module
    tree = ast.parse(path.read_bytes())
    return digest(ast.unparse(tree)), list(_imports(tree, path.relative_to(_ROOT).parent.parts))


def _imports(tree: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = ".".join([*package[: len(package) - node.level + 1], *filter(None, [node.module])])
            for alias in node.names:
                yield f"{base}.{alias.name}" if _file(f"{base}.{alias.name}") and alias.name.islower() else base
