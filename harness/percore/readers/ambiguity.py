"""Refuses a file that could mean several things, and lists the flags that settle which."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from percore.errors import UsageError

Flags = Mapping[str, Any]  # The keys are flags as they are typed. A switch has the value True.
Reading = TypeVar("Reading")
_MOST_READINGS = 24


class Ambiguous(UsageError):
    """The file does not say something that any one of the `choices` would."""

    def __init__(self, cause: str, choices: Sequence[Flags] = (), readings: Any = ()) -> None:
        super().__init__(cause)
        self.choices, self.readings = choices, readings  # `settle` pairs flags with what they give.


def settle(
    read: Callable[[Flags], Reading], given: Flags, outcome: Callable[[Reading], str], content: str
) -> Reading:
    """Return what `read` makes of a file's `content`, or refuse it with each possible outcome."""

    def readings_after(chosen: Flags, doubt: Ambiguous) -> Iterator[tuple[Flags, Reading]]:
        """Yield each set of flags that leaves no doubt, so that one more try is enough."""
        for choice in [choice for choice in doubt.choices if not set(choice) & set(chosen)]:
            flags = {**chosen, **choice}
            try:
                yield flags, read({**given, **flags})
            except Ambiguous as further:
                yield from readings_after(flags, further)
            except UsageError:
                continue  # The file rules this choice out.

    try:
        return read(given)
    except Ambiguous as doubt:
        readings = list(islice(readings_after({}, doubt), _MOST_READINGS))
        offers = {}
        for flags, reading in readings:
            typed = (word for pair in flags.items() for word in pair if word is not True)
            offers[shlex.join(typed)] = outcome(reading)
        width = max(map(len, offers), default=0)
        lines = "".join(f"\n  {flags:{width}}   {result}" for flags, result in offers.items())
        cause = f"{doubt}. {beginning(content)}" + (lines and f"\nSay which is meant:{lines}")
        raise Ambiguous(cause, readings=readings) from None


def beginning(content: str) -> str:
    """Return a file's first lines, for a refusal to show."""
    lines = filter(str.strip, content[:100_000].split("\n"))
    return "It begins:" + "".join(f"\n  {line[:96]}" for line in islice(lines, 4))
