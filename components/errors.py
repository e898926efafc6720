"""The error that users see as a message, with no traceback."""

import reprlib
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(Exception):
    """A fault in the settings, the data or the machine. The message names the cause and, where it can, the fix."""


def shortened(text: object, limit: int = 80) -> str:
    """Return the text, with its middle left out if it is longer than `limit`."""
    whole = str(text)
    if len(whole) <= limit:
        return whole
    half = limit // 2
    return f"{whole[:half]}…{whole[-half:]}"


def shown(value: object) -> str:
    """Return a value's `repr` for a message. It is short and quick, however large the value is."""
    limits = reprlib.Repr()
    limits.maxlevel = 2
    limits.maxstring = 80
    return shortened(limits.repr(value))


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Return a message for a name that is not among the known ones, suggesting the nearest."""
    choices = list(known)
    name = shortened(name)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(choices)}"
    return f"unknown {what} '{name}'; {hint}"


def listing(problems: Sequence[str], limit: int = 50) -> str:
    """Format problems as indented lines, to follow a headline. Those beyond `limit` are only counted."""
    lines = list(problems[:limit])
    if len(problems) > limit:
        lines.append(f"and {len(problems) - limit} more")
    return "".join(f"\n  {line}" for line in lines)
