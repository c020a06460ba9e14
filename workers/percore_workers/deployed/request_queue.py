"""The queue that a model's workers share. It holds only what they can start in time."""

from __future__ import annotations

import json
import math
import time
from collections import OrderedDict, deque
from typing import TYPE_CHECKING, Callable, Protocol

from percore_workers.deployed.frames import Answer, Job

if TYPE_CHECKING:
    from asyncio import Future

_SMOOTHING = 0.05  # The estimate of a call's time follows about the last twenty calls.
_MOST_GROWTH = 4  # One huge request must not make the server refuse the ordinary ones after it.
_HANDOVER_S, _HANDOVER_SHARE, _MOST_BATCHES = 0.05, 0.25, 16


def most_batches(call_s: float, longest_wait_s: float) -> int:
    """Return the most batches that a stream is handed at once, when there is a backlog.

    A call empties the CPU's caches, after which HTTP costs several times as much. So a backlog
    clears sooner if a few answers go back together, though that holds the first of them up.
    """
    seconds = min(_HANDOVER_S, _HANDOVER_SHARE * longest_wait_s)
    return max(1, min(_MOST_BATCHES, int(seconds / call_s)))


def error(status: int, reason: str) -> Answer:
    """Return the answer to a request that is refused or has failed."""
    return status, json.dumps({"detail": reason}).encode()


class Pending:
    """A request that has been accepted, and the future that takes its answer."""

    def __init__(self, job: Job, future: Future[Answer]) -> None:
        self.job, self.future, self.arrived = job, future, job[3]

    def resolve(self, answer: Answer) -> None:
        """Give the answer, unless the client has gone."""
        if not self.future.done():
            self.future.set_result(answer)


class Taker(Protocol):
    """A stream that is waiting for requests, and has room for `wanted` in its batch."""

    wanted: int

    def give(self, requests: list[Pending]) -> None:
        """Hand it some requests."""


class RequestQueue:
    """First come, first served.

    There is always room for one batch for each stream, so that a few long requests can wait their
    turn. Beyond that, a request is refused at once if it is expected to wait more than
    `longest_wait_s`, and is dropped if it does after all.
    """

    def __init__(
        self,
        streams: int,
        batch: int,
        call_s: float,
        longest_wait_s: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._batch, self._one_round = batch, streams * batch
        self._call_s, self._longest_wait_s, self._clock = call_s, longest_wait_s, clock
        self._waiting: OrderedDict[Pending, None] = OrderedDict()
        self._takers: deque[Taker] = deque()

    def __len__(self) -> int:
        return len(self._waiting)

    def has_room(self) -> bool:
        """Return whether a request that arrives now should be accepted."""
        rounds = len(self._waiting) // self._one_round
        return not rounds or (rounds + 1) * self._call_s <= self._longest_wait_s

    def put(self, request: Pending) -> None:
        """Add a request, which goes straight to a stream if one is waiting."""
        self._waiting[request] = None
        self._dispatch()

    def discard(self, request: Pending) -> None:
        """Drop a request whose client has gone, unless a stream has it already."""
        self._waiting.pop(request, None)

    def take(self, taker: Taker, is_filling: bool) -> None:
        """Have a stream wait for requests. One that is filling a batch comes before idle ones."""
        (self._takers.appendleft if is_filling else self._takers.append)(taker)
        self._dispatch()

    def withdraw(self, taker: Taker) -> None:
        """Stop a stream from waiting."""
        if taker in self._takers:
            self._takers.remove(taker)

    def observe_call(self, seconds: float, requests: int) -> None:
        """Learn from the time that a stream took over some requests."""
        seconds /= math.ceil(requests / self._batch)
        self._call_s += _SMOOTHING * (min(seconds, _MOST_GROWTH * self._call_s) - self._call_s)

    def expire(self, timeout_s: float) -> None:
        """Drop the requests that have waited too long, even if no stream is asking for any."""
        self._drop(self._one_round, self._longest_wait_s, 503)
        self._drop(0, timeout_s, 504)

    def _dispatch(self) -> None:
        self._drop(self._one_round, self._longest_wait_s, 503)
        while self._waiting and self._takers:
            taker = self._takers.popleft()
            # It takes no more than its share, so as much is left for each other stream.
            share = len(self._waiting) // self._one_round
            batches = max(1, min(share, most_batches(self._call_s, self._longest_wait_s)))
            count = min(taker.wanted + (batches - 1) * self._batch, len(self._waiting))
            taker.give([self._waiting.popitem(last=False)[0] for _ in range(count)])

    def _drop(self, kept: int, seconds: float, status: int) -> None:
        while len(self._waiting) > kept:
            oldest = next(iter(self._waiting))
            if self._clock() - oldest.arrived <= seconds:
                return
            del self._waiting[oldest]
            oldest.resolve(error(status, f"no worker was free within {seconds:g} s; try again"))
