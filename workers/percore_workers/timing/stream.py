"""The timed loop. A stream makes one call after another; a worker has one or more."""

from __future__ import annotations

import time
from array import array
from bisect import bisect_left
from collections.abc import AsyncGenerator, Awaitable, Generator
from itertools import repeat
from typing import Any, Callable

from percore_workers.protocol import Refusal
from percore_workers.timing.cycle import Cycle
from percore_workers.timing.pacing import Pacer
from percore_workers.timing.tally import NEVER, Tally
from percore_workers.timing.window_sync import ALIVE, BEGAN, DONE, PASSED, Turn, WindowSync

Call = Callable[[], object]

# This many spans are kept raw. Then the older half goes into the tally: it is at least 0.4 s old,
# by when the shared marks tell on which side of the window's edges it lies.
BUFFER = 16_384
_POLL_NS = 2_000_000  # A stream that waits for a peer reads the shared marks this often.
_HEARTBEAT_NS = 250_000_000


def repeated(call: Call, times: int) -> Call:
    """Return a function that makes `call` that many times."""

    def group() -> None:
        for _ in repeat(None, times):
            call()

    return call if times == 1 else group


class Stream:
    """Makes and times one thread's calls, and marks its progress in a slot of the `WindowSync`.

    Calls are timed in spans of `group` calls, so that reading the clock costs little beside them.
    """

    def __init__(
        self, call: Call, sync: WindowSync, slot: int, clock: Callable[[], int] = time.monotonic_ns
    ) -> None:
        self.group = 1
        self.clock = clock
        self.pacer = Pacer(sync, slot)
        self._call = self._step = call
        self._sync = sync
        self._slot = slot
        self._cycle: Cycle | None = None  # It is set if the calls' shapes differ.

    def first_call(self) -> int:
        """Make the first call, and return its nanoseconds.

        Raises Refusal if the call returns something async or lazy, whose work would not be timed.
        """
        began = self.clock()
        result: Any = self._call()
        ended = self.clock()
        pending = hasattr(type(result), "add_done_callback") and not result.done()
        if pending or isinstance(result, (Awaitable, AsyncGenerator, Generator, map, filter)):
            raise Refusal(
                f"the call returned a {type(result).__name__}, so its work is async or lazy and "
                "would not be timed; return a function that runs it to its end, and returns nothing"
            )
        self._sync.mark(ALIVE, self._slot, ended)
        return max(1, ended - began)

    def time_calls(self, calls: int) -> int:
        """Make some calls outside any window, and return the nanoseconds that they took in all."""
        began, ended = self.time_one(repeated(self._call, calls))
        return max(1, ended - began)

    def time_one(self, call: Call) -> tuple[int, int]:
        """Make a single call outside any window, and return when it began and ended."""
        began = self.clock()
        call()
        ended = self.clock()
        self._sync.mark(ALIVE, self._slot, ended)
        return began, ended

    def follow(self, cycle: Cycle) -> None:
        """Make the calls of a cycle from now on."""
        self.repeat(cycle.call)
        self._cycle = cycle if len(cycle.costs.bands) > 1 and self.group == 1 else None

    def repeat(self, call: Call) -> None:
        """Make this one call from now on."""
        self._call, self._step, self._cycle = call, repeated(call, self.group), None

    def set_group(self, group: int) -> None:
        """Time this many calls as one span from now on."""
        self.group = group
        self._step = repeated(self._call, group)
        if group > 1:  # A window holds so many such calls that their mix is the true one.
            self._cycle = None

    def run(self, turn: Turn) -> None:
        """Work from before the window opens until every peer is past its close."""
        self._turn = turn
        self._starts, self._ends = array("q"), array("q")
        quota = -(-turn.calls // self.group) or NEVER
        costs = self._cycle.costs if self._cycle else None
        self._tally = Tally(self.group, turn.bin_ns, quota, turn.keep, costs)
        self._place = self._cycle.next_place() if self._cycle else 0  # It is of the oldest span.
        self._dropped_until = self._counted_until = 0
        self.pacer.begin(turn.paces)
        sync = self._sync

        lead_ends = self.clock() + turn.lead_ns if turn.lead_ns else 0
        while (began := self._call_until(lead_ends)) < lead_ends:
            pass
        sync.mark(BEGAN, self._slot, began)
        now = began
        while (opened := sync.when_all(BEGAN, turn)) is None:
            if now > began + turn.patience_ns:
                time.sleep(0.001)  # An unfair lock may be starving a peer of its first call.
            now = self._call_until(now + _POLL_NS)

        if turn.calls:
            while (left := self._tally.quota - self._started_since(opened)) > 0:
                now = self._call_until(now + _HEARTBEAT_NS, left)
        else:
            while now < opened + turn.length_ns:
                now = self._call_until(min(opened + turn.length_ns, now + _HEARTBEAT_NS))
        sync.mark(DONE, self._slot, now)

        while (closed := sync.closed(turn, opened, now)) is None or now < closed:
            now = self._call_until(now + _POLL_NS)
        sync.mark(PASSED, self._slot, now)

        # A peer's last call counts by its fraction inside, so all of it must run under load.
        while sync.when_all(PASSED, turn) is None and now < closed + turn.patience_ns:
            now = self._call_until(now + _POLL_NS)
        self._stopped = now

    def count(self, opened: int, closed: int) -> Tally:
        """Return the last turn's work inside the window that the coordinator read from the marks.

        Raises Refusal if spans were already dropped, or counted, on the wrong side of an edge.
        """
        if self._dropped_until > opened or not self._counted_until <= closed <= self._stopped:
            raise Refusal(
                "the host stalled while the workers were agreeing when to start; run it again"
            )
        if self._ends:  # Otherwise it was held for the whole turn.
            shapes = self._shapes(len(self._ends))
            self._tally.absorb(self._starts, self._ends, opened, closed, shapes)
        self._tally.reach(closed - opened)
        return self._tally

    def _call_until(self, until: int, most: int = BUFFER) -> int:
        """Run at least one span, and more up to `until` or `most`. Return when the last ended.

        A paced stream may stop sooner, and while it is held it only sleeps for a moment.
        """
        if len(self._ends) >= BUFFER:
            self._make_room()
        before, pacer = len(self._ends), self.pacer
        most = min(most, BUFFER - before)
        if not pacer.paces:
            now = self._run_spans(until, most)
        elif claimed := pacer.claim(self.group, self.clock()):
            now = self._run_spans(until, min(most, claimed))
            pacer.add((len(self._ends) - before - claimed) * self.group)
        else:
            now = pacer.wait(until, self.clock)
        self._sync.mark(ALIVE, self._slot, now)
        return now

    def _run_spans(self, until: int, most: int) -> int:
        step, clock = self._step, self.clock
        start, end = self._starts.append, self._ends.append
        spans = repeat(None, most)
        now = clock()
        for _ in spans:
            start(now)
            step()
            now = clock()
            end(now)
            if now >= until:
                break
        return now

    def _started_since(self, opened: int) -> int:
        """Return how many spans have started since the window opened."""
        return self._tally.latency.samples + len(self._starts) - bisect_left(self._starts, opened)

    def _shapes(self, spans: int) -> list[int] | None:
        """Return the shapes of the oldest spans, as they leave the buffer."""
        self._place += spans
        return self._cycle.shapes(self._place - spans, spans) if self._cycle else None

    def _make_room(self) -> None:
        """Move the older half of the buffer into the tally, or drop it if no window is open."""
        half = BUFFER // 2
        starts, ends = self._starts[:half], self._ends[:half]
        del self._starts[:half], self._ends[:half]
        shapes = self._shapes(half)
        opened = self._sync.when_all(BEGAN, self._turn)
        if opened is None:
            self._dropped_until = ends[-1]
            return
        closed = self._sync.closed(self._turn, opened, self._ends[-1]) or NEVER
        self._tally.absorb(starts, ends, opened, closed, shapes)
        self._counted_until = min(closed, ends[-1])
