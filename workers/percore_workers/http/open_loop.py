"""Sends requests on a schedule, each to the copy that a load balancer would choose."""

from __future__ import annotations

import asyncio
import mmap
import time
from typing import TYPE_CHECKING

from percore_workers.http.sender import Sender

if TYPE_CHECKING:
    from percore_workers.http.messages import OpenLoopCommand

# A client that is behind its schedule starts this many requests before it attends to the answers.
_BURST = 8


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


async def send_on_schedule(sender: Sender, counts: OpenCounts, command: OpenLoopCommand) -> None:
    """Send the requests until the server is overloaded, and return once all have ended."""
    open_requests: set[asyncio.Task[None]] = set()

    async def send(copy: int, kind: int, due: int) -> None:
        await sender.send(copy, kind, due)
        counts.add(copy, -1)

    copies = command["copies"]
    for index, (due, kind) in enumerate(zip(command["due"], command["kinds"])):
        if (early := due - time.monotonic_ns()) > 0 or not index % _BURST:
            await asyncio.sleep(early / 1e9)
        if len(open_requests) >= command["most_open"]:
            break
        copy = counts.least_busy() if copies is None else copies[index]
        counts.add(copy, 1)
        task = asyncio.ensure_future(send(copy, kind, due))
        open_requests.add(task)
        task.add_done_callback(open_requests.discard)
    await asyncio.gather(*open_requests)
