"""The terminal. Users' text is printed as it is, never read as markup."""

import re

from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def redact(text: str) -> str:
    """Hide the credentials of any URL in the text."""
    return re.sub(r"(?<=://)[^\s'\"]*@", "***@", text)


def say(message: object) -> None:
    console.print(redact(str(message)))


def warn(message: object) -> None:
    errors.print(redact(str(message)), style="yellow")
