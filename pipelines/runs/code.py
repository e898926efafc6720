"""A hash of source code, so that an edit or an upgrade reruns just the stages that it reaches."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

from ...components.stored import digest

_ROOT = Path(__file__).parents[2]
_PACKAGE = __name__.partition(".")[0]
_MODEL_TABLE = f"{_PACKAGE}.components.models.table"


def code_hash(*modules: str) -> str:
    """Hash the modules with these full names, and what they import. Comments, docstrings and layout do not count.

    Imports are followed into `components` and into the user's own modules, but not into installed libraries.
    """
    seen: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        if (module := waiting.pop()) not in seen:
            seen[module], imports = _read(module)
            waiting += filter(_is_followed, imports)
    return digest(seen)


def _is_followed(module: str) -> bool:
    top = module.partition(".")[0]
    if top == _PACKAGE:
        # The table imports every model, and nothing depends on all of them.
        wanted = module.startswith(f"{_PACKAGE}.components.") and module != _MODEL_TABLE
    else:
        wanted = top not in sys.stdlib_module_names
    path = _file(module) if wanted else None
    return path is not None and (top == _PACKAGE or not _is_installed(path))


def _is_installed(path: Path) -> bool:
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    return "site-packages" in path.parts or any(map(path.is_relative_to, libraries))


def _file(module: str) -> Path | None:
    """A module's source file, found without importing it."""
    top, *parts = module.split(".")
    if top == _PACKAGE:
        folders = [str(_ROOT)]
    elif (spec := find_spec(top)) is None:
        return None
    elif spec.submodule_search_locations is None:
        return Path(spec.origin) if not parts and spec.origin and spec.origin.endswith(".py") else None
    else:
        folders = list(spec.submodule_search_locations)
    stems = [Path(folder, *parts) for folder in folders]
    candidates = (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")))
    return next((path for path in candidates if path.is_file()), None)


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


@cache
def _read(module: str) -> tuple[str, list[str]]:
    """A module's hash, and the names of the modules that it may import."""
    path = _file(module)
    assert path, module
    tree = _WithoutDocstrings().visit(ast.parse(path.read_bytes()))
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    return digest(ast.unparse(tree)), list(_imports(tree, package))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from (alias.name, alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)
