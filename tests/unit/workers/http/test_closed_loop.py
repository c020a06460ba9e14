"""The streams of one client process, with a sender that keeps the event loop busy."""

import asyncio
import itertools
import time
from pathlib import Path

from percore_workers.http.closed_loop import ClosedLoop
from percore_workers.http.log import OK
from percore_workers.timing.window_sync import Turn, WindowSync


class BusySender:
    longest_ns = 10**10

    def __init__(self):
        self.copies = []

    async def send(self, copy, kind):
        self.copies.append(copy)
        time.sleep(0.0005)
        await asyncio.sleep(0)
        return OK


def test_a_busy_client_does_not_wait_a_pass_of_its_loop_for_each_stream():
    """That would take about 100 * 100 / 2 requests to start the last one."""
    Path("sync").touch()
    sender, kinds = BusySender(), [itertools.repeat(0)] * 100
    loop = ClosedLoop(sender, kinds, WindowSync.create("sync", 1), 0, Turn(0, 1, 10**6))
    asyncio.run(loop.run(list(range(100))))
    assert sender.copies.index(99) < 2000
