"""A page of shared memory on which streams agree a window while the coordinator sleeps.

Every stream has a slot, and writes moments of the host's monotonic clock into it. The window is
a function of those marks, so everyone who reads them finds the same one.
"""

from __future__ import annotations

import mmap
from dataclasses import dataclass, field

BEGAN = 0  # The stream has finished its uncounted call.
DONE = 1  # It has done all that the turn asks of it.
PASSED = 2  # It has finished the call that straddles the close.
ALIVE = 3  # This is when it last finished a call.
CALLS = 4  # This is no moment, but the number of calls that it has begun in paced turns.
_COLUMNS = 5


@dataclass(frozen=True)
class Pace:
    """How one part of a case keeps step with the others. Progress is counted in requests."""

    slots: tuple[int, int]  # Its streams are from the first of these up to the second.
    requests_per_call: float
    call_ns: int  # A call takes about this long.
    most_lead: float  # It is held while it is further than this ahead of another part.
    head_start: float  # This is its progress before its first call.


@dataclass(frozen=True)
class Turn:
    """One window for the slots from `first` up to `last`: `length_ns` long, or `calls` each."""

    first: int
    last: int
    length_ns: int = 0
    calls: int = 0
    # Close when the calls under way at `length_ns` have ended, just as a window opens at the end
    # of a call. Otherwise every slice would drop part of a call, and more often a slow one.
    stretch: bool = False
    patience_ns: int = 10**9  # The longest wait for a peer that is starved or stuck.
    bin_ns: int = 250_000_000
    lead_ns: int = 0  # Uncounted calls go on for at least this long.
    keep: int = 0  # Each stream reports this many spans one by one.
    paces: list[Pace] = field(default_factory=list)  # With none, every stream runs flat out.


class WindowSync:
    """One process's view of the shared marks. A mark of 0 has not been made yet."""

    def __init__(self, path: str) -> None:
        with open(path, "r+b") as file:
            self._cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._slots = len(self._cells) // _COLUMNS

    @classmethod
    def create(cls, path: str, slots: int) -> WindowSync:
        """Make the file with room for `slots` streams, and open it."""
        with open(path, "wb") as file:
            file.write(bytes(8 * _COLUMNS * slots))
        return cls(path)

    def clear(self) -> None:
        """Erase every moment. Call it only between turns."""
        for cell in range(CALLS * self._slots):
            self._cells[cell] = 0

    def mark(self, column: int, slot: int, moment: int) -> None:
        """Record the moment at which a stream reached the stage `column`."""
        self._cells[column * self._slots + slot] = moment

    def marks(self, column: int, first: int, last: int) -> list[int]:
        """Return one column's marks for the slots from `first` up to `last`."""
        return self._cells[column * self._slots + first : column * self._slots + last].tolist()

    def when_all(self, column: int, turn: Turn) -> int | None:
        """Return when the turn's last stream made that mark, or None if any has yet to."""
        marks = self.marks(column, turn.first, turn.last)
        return max(marks) if all(marks) else None

    def closed(self, turn: Turn, opened: int, now: int) -> int | None:
        """Return when the window closes, or None if that is not known by `now`."""
        due = opened + turn.length_ns
        if not turn.calls and not turn.stretch:
            return due
        done = self.when_all(DONE, turn)
        if turn.calls:
            return done
        latest = due + turn.patience_ns
        if done is None:
            return latest if now >= latest else None
        return min(done, latest)
