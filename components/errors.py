"""The error that users see as a message, with no traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class UserError(Exception):
    """A fault in the settings, the data or the machine. The message names the cause and, where it can, the fix."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """A message for a name that is not among the known ones, suggesting the nearest."""
    choices = list(known)
    nearest = get_close_matches(str(name).lower(), choices, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from: {', '.join(choices)}"
    return f"unknown {what} '{name}'; {hint}"


def listing(problems: Sequence[str], limit: int = 50) -> str:
    """Problems as indented lines, to follow a headline."""
    more = [f"and {len(problems) - limit} more"] if len(problems) > limit else []
    return "".join(f"\n  {line}" for line in [*problems[:limit], *more])
