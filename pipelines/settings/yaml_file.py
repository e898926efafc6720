"""Read a YAML file as DVC does, after checking that it is neither too deep nor multiplied by its aliases."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from ...components.errors import UserError, shortened

_MAX_BYTES = 2**22
_MAX_DEPTH = 32
_MAX_COPIED_VALUES = 200_000
_MAX_UNQUOTED = 2000
"""Characters. Python refuses to print a number that is much longer."""
_CHARACTERS_PER_VALUE = 100
"""Long text counts as several values."""


@dataclass
class _Extent:
    """How large a node is once its aliases are expanded."""

    values: int = 1
    depth: int = 0
    closed: bool = True
    """False while the parser is still inside it."""


def read_yaml(path: Path) -> Any:
    """Return a file's contents. Raise `UserError`, with the line if it is known, for any fault in it."""
    if path.stat().st_size > _MAX_BYTES:
        raise UserError(f"{path.name} is larger than {_MAX_BYTES // 2**20} MB; give long lists of pairs as files")
    content = path.read_bytes()
    try:
        _check_extent(content)
        return YAML(typ="safe", pure=True).load(content)
    # Besides its own errors, the loader passes on those of `int`, `date` and `dict`, as for the date 2030-13-45.
    except (YAMLError, ValueError, TypeError, LookupError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = shortened(getattr(error, "problem", None) or error, 300)
        if "\N{NO-BREAK SPACE}".encode() in content:
            problem = f"{problem}. The file has no-break spaces, as text from a web page does; retype them"
        where = f"{path.name}, line {mark.line + 1}" if mark else path.name
        raise UserError(f"{where}: {problem}") from None


def _check_extent(content: bytes) -> None:
    """Raise `YAMLError` if the document is too deep or too large once its aliases are expanded.

    It reads the parser's events, which needs no recursion and expands nothing.
    """
    parents = [_Extent()]
    anchors: dict[str, _Extent] = {}
    copied = 0
    for event in YAML(typ="safe", pure=True).parse(content):
        if isinstance(event, CollectionStartEvent):
            node = anchors[event.anchor] = _Extent(depth=1, closed=False)
        elif isinstance(event, CollectionEndEvent):
            node = parents.pop()
            node.closed = True
        elif isinstance(event, ScalarEvent):
            node = anchors[event.anchor] = _Extent(1 + len(event.value) // _CHARACTERS_PER_VALUE)
            if not event.style and len(event.value) > _MAX_UNQUOTED:
                raise _refusal(event, f"a value of more than {_MAX_UNQUOTED:,} characters must be in quotes")
        elif isinstance(event, AliasEvent):
            node = anchors.get(event.anchor, _Extent())  # The loader reports an unknown one.
            if not node.closed:
                raise _refusal(event, "an alias refers to a value that holds it")
            copied += node.values
            if copied > _MAX_COPIED_VALUES:
                raise _refusal(event, f"the aliases expand to more than {_MAX_COPIED_VALUES:,} values")
        else:
            continue
        if len(parents) - 1 + node.depth > _MAX_DEPTH:
            raise _refusal(event, f"values are nested more than {_MAX_DEPTH} deep")
        if node.closed:
            parents[-1].values += node.values
            parents[-1].depth = max(parents[-1].depth, node.depth + 1)
        else:
            parents.append(node)


def _refusal(event: Any, problem: str) -> YAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
