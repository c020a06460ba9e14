"""Sends requests on a schedule, each to the copy that a load balancer would choose."""

from __future__ import annotations

import asyncio
import mmap
import time
from bisect import bisect_right
from typing import TYPE_CHECKING

from percore_workers.http.sender import Sender
from percore_workers.timing.window_sync import DONE, Turn, WindowSync

if TYPE_CHECKING:
    from percore_workers.http.messages import OpenLoopCommand

# A client that is behind its schedule starts this many requests before it attends to the answers.
_BURST = 8
_POLL_S = 0.05


class OpenCounts:
    """The requests that are open at each copy. Every process writes only its own row."""

    def __init__(self, path: str, slot: int, copies: int) -> None:
        with open(path, "r+b") as file:
            self._cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._row, self._copies, self._last = slot * copies, copies, slot

    def add(self, copy: int, change: int) -> None:
        """Count a request as opened, with 1, or as ended, with -1."""
        self._cells[self._row + copy] += change

    def least_busy(self) -> int:
        """Return the copy with the fewest requests open. Those that tie take turns."""
        best, fewest = 0, None
        for step in range(1, self._copies + 1):
            copy = (self._last + step) % self._copies
            count = sum(self._cells[copy :: self._copies])
            if fewest is None or count < fewest:
                best, fewest = copy, count
            if not fewest:
                break
        self._last = best
        return best


async def send_on_schedule(
    sender: Sender, counts: OpenCounts, sync: WindowSync, slot: int, command: OpenLoopCommand
) -> None:
    """Send the requests until the server is overloaded, and return once all have ended."""
    open_requests: set[asyncio.Task[None]] = set()

    async def send(copy: int, kind: int, due: int) -> None:
        await sender.send(copy, kind, due)
        counts.add(copy, -1)

    def start(index: int) -> bool:
        """Start a request, unless the server is overloaded."""
        if len(open_requests) >= command["most_open"]:
            return False
        copy = counts.least_busy() if copies is None else copies[index]
        counts.add(copy, 1)
        task = asyncio.ensure_future(send(copy, command["kinds"][index], dues[index]))
        open_requests.add(task)
        task.add_done_callback(open_requests.discard)
        return True

    copies, dues = command["copies"], command["due"]
    later = range(bisect_right(dues, command["judged_until"]), len(dues))
    for index in range(later.start):
        if (early := dues[index] - time.monotonic_ns()) > 0 or not index % _BURST:
            await asyncio.sleep(early / 1e9)
        if not start(index):
            later = range(0)
            break
    judged, everyone = asyncio.gather(*open_requests), Turn(0, command["processes"])
    judged.add_done_callback(lambda _: sync.mark(DONE, slot, time.monotonic_ns()))
    for index in later:
        await asyncio.sleep(0)
        while not sync.when_all(DONE, everyone) and dues[index] > time.monotonic_ns():
            await asyncio.sleep(min(_POLL_S, (dues[index] - time.monotonic_ns()) / 1e9))
        if sync.when_all(DONE, everyone) or not start(index):
            break
    await asyncio.gather(judged, *open_requests)
