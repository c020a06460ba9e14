"""Holds a part of a case back while it is ahead of another, so that each does only its share.

Progress is counted in requests, and read from the shared marks. The part that is furthest behind is
never held, so nobody needs to know beforehand which part limits the case.
"""

from __future__ import annotations

import time
from typing import Callable

from percore_workers.timing.window_sync import CALLS, Pace, WindowSync

_SLEEP_NS = 5_000_000  # A stream that is held reads the marks this often.
# Reading them takes a few microseconds, so brief calls are made in runs of about this length.
_RUN_NS = 2_000_000


class Pacer:
    """Says when one stream may make calls, and remembers when it was held."""

    def __init__(
        self, sync: WindowSync, slot: int, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self._sync, self._slot, self._sleep = sync, slot, sleep
        self._calls = 0  # It runs on from turn to turn, so a turn begins where the last one ended.
        self.begin([])

    def begin(self, paces: list[Pace]) -> None:
        """Begin a turn. With no paces, the stream is not to be held."""
        self.paces = paces
        self._holds: list[list[int]] = []  # Each is a start and an end.
        self._is_held = False

    def claim(self, group: int, now: int) -> int:
        """Return how many spans of `group` calls may start now, which is 0 if the stream is held.

        The calls count as progress at once, so that the part's other streams allow for them.
        """
        progress = [
            pace.head_start + pace.requests_per_call * sum(self._sync.marks(CALLS, *pace.slots))
            for pace in self.paces
        ]
        part = next(i for i, pace in enumerate(self.paces) if self._slot in range(*pace.slots))
        pace = self.paces[part]
        was_held, self._is_held = self._is_held, progress[part] > min(progress) + pace.most_lead
        if was_held:
            self._holds[-1][1] = now
        elif self._is_held:
            self._holds.append([now, now])
        if self._is_held:
            return 0
        spans = max(1, _RUN_NS // (pace.call_ns * group))
        self.add(spans * group)
        return spans

    def add(self, calls: int) -> None:
        """Add to the stream's progress. Calls that were claimed and not made are taken back."""
        self._calls += calls
        self._sync.mark(CALLS, self._slot, self._calls)

    def wait(self, until: int, clock: Callable[[], int]) -> int:
        """Sleep for a moment, and no later than `until`. Return the time afterwards."""
        self._sleep(max(0, min(_SLEEP_NS, until - clock())) / 1e9)
        self._holds[-1][1] = now = clock()
        return now

    def held_ns(self, opened: int, closed: int) -> int:
        """Return how long the stream was held inside a window of the last turn."""
        return sum(max(0, min(end, closed) - max(start, opened)) for start, end in self._holds)
