"""The `client` job: one process of the load client, which obeys commands until it is stopped."""

from __future__ import annotations

import asyncio
import gc
import json
import select
import selectors
import time
from itertools import count
from typing import TYPE_CHECKING, Any, Iterator, NoReturn

from percore_workers.http.closed_loop import ClosedLoop
from percore_workers.http.open_loop import OpenCounts, send_on_schedule
from percore_workers.http.sender import Sender
from percore_workers.http.token_sender import TokenSender
from percore_workers.protocol import Channel
from percore_workers.timing.window_sync import Turn, WindowSync

if TYPE_CHECKING:
    from percore_workers.http.messages import ClientCommand, ClientRequest

_PASSES = 2**40  # No run makes so many passes through its traffic.


class _PreciseSelector(selectors.EpollSelector):
    """Waits to the microsecond. epoll rounds up to a millisecond, which would count as latency."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout and timeout < 1:
            select.select([self], [], [], timeout)
            timeout = 0
        return super().select(timeout)


def client(request: ClientRequest, channel: Channel) -> NoReturn:
    """Carry out commands until the coordinator closes the channel."""
    loop = asyncio.SelectorEventLoop(_PreciseSelector())
    loop.run_until_complete(_serve_commands(request, channel))
    raise AssertionError("the loop ends only with an error")


async def _serve_commands(request: ClientRequest, channel: Channel) -> None:
    sender, slot, copies = (
        Sender(request, request["keep_alive"]),
        request["slot"],
        len(request["origins"]),
    )
    sync = WindowSync(request["window_sync"])
    counts = OpenCounts(request["open_counts"], slot, copies)
    kinds = _in_turn(sender.kinds, request)
    request["traffic"].clear()
    gc.freeze()  # A search of every imported object for cycles would delay requests.

    async def carry_out(command: ClientCommand) -> bytes:
        nonlocal sender, kinds
        if command["do"] == "prompts":
            await sender.close()
            sender = TokenSender(request, command)
            kinds = _in_turn(sender.kinds, request)
            command["prompts"] = ()
            gc.freeze()
            return b""
        if command["do"] == "ask":
            posts, limits = command["posts"], (command["timeout_s"], command["stall_s"])
            answers = await asyncio.gather(*(sender.ask(post, n, *limits) for n, post in posts))
            return json.dumps(answers).encode()
        if command["do"] == "closed loop":
            sender.longest_ns = command["longest_ns"]
            sender.least_timeout_s = 0
            closed_loop = ClosedLoop(sender, kinds, sync, slot, Turn(**command["turn"]))
            await closed_loop.run(command["streams"])
        else:
            sender.least_timeout_s = command["timeout_s"]
            await send_on_schedule(sender, counts, sync, slot, command)
        return sender.take_log()

    channel.send_done({"cpu": 0})
    while True:
        command = await _next_command(channel)
        cpu, wall = time.process_time(), time.monotonic()
        output = await carry_out(command)
        busy = (time.process_time() - cpu) / (time.monotonic() - wall)
        with open(request["output"], "wb") as file:
            file.write(output)
        channel.send_done({"cpu": busy})


async def _next_command(channel: Channel) -> Any:
    """Wait on a thread, so that connections which the server closes meanwhile are noticed."""
    return await asyncio.get_running_loop().run_in_executor(None, channel.receive)


def _in_turn(kinds: int, request: ClientRequest) -> list[Iterator[int]]:
    """Return each copy's requests. They count on through passes that no other process makes."""
    copies = len(request["origins"])
    return [
        count(
            (1 + request["slot"] * copies + copy) * _PASSES * kinds
            + int((request["start"] + copy / copies) * kinds)
        )
        for copy in range(copies)
    ]
