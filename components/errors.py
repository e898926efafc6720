"""The error that users see as a message, with no traceback."""

import reprlib
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(Exception):
    """A fault in the settings, the data or the machine. The message names the cause and, where it can, the fix."""


def shortened(text: object, limit: int = 80) -> str:
    """The text, with its middle left out if it is longer than `limit`."""
    whole = str(text)
    return whole if len(whole) <= limit else f"{whole[: limit // 2]}…{whole[-(limit // 2) :]}"


def shown(value: object) -> str:
    """A value's `repr` for a message. It is short and quick, however large the value is."""
    limits = reprlib.Repr()
    limits.maxlevel, limits.maxstring = 2, 80
    return shortened(limits.repr(value))


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """A message for a name that is not among the known ones, suggesting the nearest."""
    choices, name = list(known), shortened(name)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(choices)}"
    return f"unknown {what} '{name}'; {hint}"


def listing(problems: Sequence[str], limit: int = 50) -> str:
    """Problems as indented lines, to follow a headline."""
    more = [f"and {len(problems) - limit} more"] if len(problems) > limit else []
    return "".join(f"\n  {line}" for line in [*problems[:limit], *more])
