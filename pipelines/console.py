"""Output to the terminal. Users' text is printed as it is, never read as markup."""

import re
from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def redact(text: str) -> str:
    """Hide the credentials of any URL in the text."""
    return re.sub(r"(?<=://)[^\s'\"]*@", "***@", text)


def say(message: object) -> None:
    console.print(redact(str(message)))


def warn(message: object) -> None:
    errors.print(redact(str(message)), style="yellow")


def progress(items: Iterable[T], doing: str, total: int | None = None) -> Iterable[T]:
    """Iterate over the items, showing a progress bar if there is a terminal."""
    return track(items, doing, total, console=console, transient=True, disable=not console.is_terminal)
