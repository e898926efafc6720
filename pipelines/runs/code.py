"""Hash source code, so that an edit or an upgrade reruns only the stages that import the changed code."""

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
        module = waiting.pop()
        if module not in seen:
            seen[module], imports = _read(module)
            waiting += filter(_is_followed, imports)
    return digest(seen)


def _is_followed(module: str) -> bool:
    """Return whether an imported module counts towards the hash of the module that imports it."""
    top = module.partition(".")[0]
    if top == _PACKAGE:
        # The table imports every model, and no stage depends on all of them.
        is_component = module.startswith(f"{_PACKAGE}.components.") and module != _MODEL_TABLE
        return is_component and _source_file(module) is not None
    if top in sys.stdlib_module_names:
        return False
    path = _source_file(module)
    return path is not None and not _is_installed(path)


def _is_installed(path: Path) -> bool:
    libraries = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("purelib")]
    return "site-packages" in path.parts or any(map(path.is_relative_to, libraries))


def _source_file(module: str) -> Path | None:
    """Find a module's source file without importing it. Return None if it has none."""
    top, *parts = module.split(".")
    if top == _PACKAGE:
        folders = [str(_ROOT)]
    else:
        spec = find_spec(top)
        if spec is None:
            return None
        if spec.submodule_search_locations is None:  # It is a single file, not a package.
            if not parts and spec.origin and spec.origin.endswith(".py"):
                return Path(spec.origin)
            return None
        folders = list(spec.submodule_search_locations)
    for folder in folders:
        stem = Path(folder, *parts)
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            if path.is_file():
                return path
    return None


class _WithoutDocstrings(ast.NodeTransformer):
    """Removes docstrings from a syntax tree."""

    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


@cache
def _read(module: str) -> tuple[str, list[str]]:
    """Return a module's hash, and the names of the modules that it may import."""
    path = _source_file(module)
    assert path, module
    tree = _WithoutDocstrings().visit(ast.parse(path.read_bytes()))
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    return digest(ast.unparse(tree)), list(_imports(tree, package))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Yield the full name of everything that the tree imports. Some may be functions or classes, not modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from (alias.name, alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)
