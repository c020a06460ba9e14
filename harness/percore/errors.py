"""Errors that the user can fix. Any other exception that leaves percore is a bug in it."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches

# These are the exit statuses of the failures that any command can have.
BAD_USAGE, BUG, INTERRUPTED = 2, 70, 130


class UsageError(ValueError):
    """Bad usage or input. Its text names the cause and the next step."""


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """Return the error for an unknown name, with the nearest match and the choices."""
    choices = list(known)
    close = get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean '{close[0]}'? " if close else ""
    return UsageError(f"unknown {what} '{name}'; {hint}choose from: {', '.join(choices) or 'none'}")
