"""Waits, without using the CPU, for messages from child processes."""

from __future__ import annotations

import select
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from percore.host.process import Child

_TICK_S = 0.5


class Arrival(NamedTuple):
    """A child's message, and when it arrived by the monotonic clock."""

    message: dict[str, Any]
    at: float


def gather(
    children: Sequence[Child],
    event: str,
    on_tick: Callable[[list[Child]], None],
    then: str | None = None,
    first_tick_s: float = _TICK_S,
) -> list[Arrival]:
    """Return each child's next message, or raise ChildFailed as soon as one has failed.

    `on_tick` gets those still awaited, twice a second. `then` is the phase that the event begins.
    """
    answers: dict[Child, Arrival] = {}
    by_descriptor = {child.fileno(): child for child in children}
    poll = select.poll()
    for descriptor in by_descriptor:
        poll.register(descriptor, select.POLLIN)
    fresh, next_tick = list(children), time.monotonic() + min(first_tick_s, _TICK_S)
    while True:
        for child in fresh:
            if child.inbox and child not in answers:
                answers[child] = Arrival(child.inbox.pop(0), time.monotonic())
                if answers[child].message["event"] != event:
                    raise child.fail("it answered out of turn; does the workload fork?")
                child.phase = then or child.phase
            if child.failure and event == "done" and child in answers:
                poll.unregister(child)  # Its work is whole, and how it exits is no matter.
            elif child.failure and not child.inbox:
                raise child.failure
        if len(answers) == len(children):
            return [answers[child] for child in children]
        if time.monotonic() >= next_tick:
            next_tick = time.monotonic() + _TICK_S
            awaited = [child for child in children if child not in answers]
            on_tick(awaited)
            for child in awaited:
                child.inspect()
            fresh = awaited
            continue
        ready = poll.poll(max(0, next_tick - time.monotonic()) * 1000)
        fresh = [by_descriptor[descriptor] for descriptor, _ in ready]
        for child in fresh:
            child.read()
