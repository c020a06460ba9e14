"""Keeps a fixed number of requests in flight, through a window that all processes share."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass
from typing import Iterator

from percore_workers.http.log import BUSY, OK
from percore_workers.http.sender import Sender
from percore_workers.timing.window_sync import BEGAN, DONE, PASSED, Turn, WindowSync

# A stream stops waiting for a request that takes this many times the longest success, and at least
# the nanoseconds. Otherwise a server that loses a few requests would soon be sent none.
_OVERDUE_FACTOR, _LEAST_OVERDUE_NS = 4, 250_000_000
_WATCH_S = 0.1
# Streams start this far apart, or up to twice as often if they would take over the second time.
# One of a server's processes would accept a whole burst, and a short backlog would overflow.
_STAGGER_S, _ALL_STARTED_S = 0.002, 0.2
_STAGES = (BEGAN, DONE, PASSED)


@dataclass
class _Stream:
    copy: int
    sent: int = 0  # Its request in flight was sent at this moment.
    calls: int = 0  # It has sent this many inside the window.
    stage: int = 0  # It has yet to reach this one of the stages.
    task: asyncio.Task[None] | None = None


class ClosedLoop:
    """One process's streams in one turn. They go through the same stages as a worker's."""

    def __init__(
        self, sender: Sender, kinds: list[Iterator[int]], sync: WindowSync, slot: int, turn: Turn
    ) -> None:
        """`kinds` gives each copy its next request."""
        self._sender, self._kinds = sender, kinds
        self._sync, self._slot, self._turn = sync, slot, turn
        self._tasks: set[asyncio.Task[None]] = set()
        self._opened = 0
        self._success_s = 0.0  # The latest success took this long.

    async def run(self, copies: list[int]) -> None:
        """Run a stream for each of `copies`, and return once every request has ended."""
        streams = [_Stream(copy) for copy in copies]
        self._behind = dict.fromkeys(_STAGES, len(streams))
        gap_s = max(_STAGGER_S / 2, min(_STAGGER_S, _ALL_STARTED_S / len(streams)))
        began = time.monotonic()
        for number, stream in enumerate(streams, 1):
            self._start(stream)
            # Any sleep lasts a whole pass of the event loop, which is long once that is busy.
            if (early_s := began + number * gap_s - time.monotonic()) > 0:
                await asyncio.sleep(early_s)
        while self._tasks:
            ended, _ = await asyncio.wait(self._tasks, timeout=_WATCH_S)
            self._tasks -= ended
            for task in ended:
                task.result()
            patience = max(_LEAST_OVERDUE_NS, _OVERDUE_FACTOR * self._sender.longest_ns)
            for stream in streams:
                if stream.task and time.monotonic_ns() - stream.sent > patience:
                    stream.task = None
                    if self._goes_on(stream):
                        self._start(stream)

    def _start(self, stream: _Stream) -> None:
        stream.sent = time.monotonic_ns()
        stream.task = asyncio.ensure_future(self._repeat(stream))
        self._tasks.add(stream.task)

    async def _repeat(self, stream: _Stream) -> None:
        task = stream.task
        while stream.task is task:
            stream.sent = time.monotonic_ns()
            outcome = await self._sender.send(stream.copy, next(self._kinds[stream.copy]))
            if outcome == OK:
                self._success_s = (time.monotonic_ns() - stream.sent) / 1e9
            elif outcome in BUSY:
                # Retrying at once would leave the server little time for anything but refusing.
                await asyncio.sleep(self._success_s)
            if stream.task is task and not self._goes_on(stream):
                stream.task = None

    def _goes_on(self, stream: _Stream) -> bool:
        """Record the end of a stream's request, and return whether it is to send another."""
        now = time.monotonic_ns()
        self._opened = self._opened or self._sync.when_all(BEGAN, self._turn) or 0
        if self._opened and stream.sent >= self._opened:
            stream.calls += 1
        while stream.stage < len(_STAGES) and self._has_reached(stream, now):
            stage = _STAGES[stream.stage]
            stream.stage += 1
            self._behind[stage] -= 1
            if not self._behind[stage]:
                self._sync.mark(stage, self._slot, now)
        return stream.stage < len(_STAGES) or not self._sync.when_all(PASSED, self._turn)

    def _has_reached(self, stream: _Stream, now: int) -> bool:
        stage, turn, opened = _STAGES[stream.stage], self._turn, self._opened
        if stage == BEGAN:
            return True
        if stage == DONE:
            return bool(opened) and now >= opened + turn.length_ns and stream.calls >= turn.calls
        closed = self._sync.closed(turn, opened, now)
        return closed is not None and now >= closed
