"""Sends a deployed server the traffic that its case was measured on."""

from __future__ import annotations

import http.client
import json
import re
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np

from percore.artifacts.prepared import PreparedPart
from percore.capacity.queue_model import Times
from percore.commands.deploy.setup import DeployedSetup
from percore_workers.deployed import wire
from percore_workers.inputs import feed_sets, feeds
from percore_workers.timing.cycle import spread_order

_MOST_IN_FLIGHT = 512
_TIMEOUT_S = 60

Post = tuple[str, bytes]  # It is a path and a body.


class ServerFailed(Exception):
    """The server is not the set-up that was measured, or it gave an error."""


@dataclass(frozen=True)
class Reply:
    """When an answer came, in nanoseconds, and how long its call took."""

    ended: int
    call: int


def example(setup: DeployedSetup, model: int) -> dict[str, Any]:
    """Return a request of one item, for a user to try. Its values are made up."""
    part = setup.prepared.parts[model]
    if not part.task.inputs:
        return _body(setup, model, part.task.sizes, 1)
    return _body(setup, model, feeds.load(str(setup.models[model].examples[part.task.inputs])), 1)


def whole_batch(setup: DeployedSetup, model: int) -> Post:
    """Return the request whose outputs the reference has."""
    part = setup.prepared.parts[model]
    feed = feeds.load(part.task.inputs) or part.task.sizes
    return setup.path_of(model), json.dumps(_body(setup, model, feed, part.task.batch)).encode()


class Client:
    """Its threads each keep a connection. Always call `close`."""

    def __init__(self, setup: DeployedSetup, port: int) -> None:
        self._port, self._local = port, threading.local()
        self._connections: list[http.client.HTTPConnection] = []
        self._threads = ThreadPoolExecutor(_MOST_IN_FLIGHT)
        self._each_model = [_traffic(setup, model) for model in range(len(setup.names))]

    def close(self) -> None:
        """Drop what has not been sent, and close the connections."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        for connection in self._connections:
            connection.close()

    def answers(self, post: Post, count: int) -> list[dict[str, Any]]:
        """Send one request so many times at once, and return the whole answers."""
        return [json.loads(answer) for answer in self._threads.map(self._send, [post] * count)]

    def ask(self, post: Post) -> Future[tuple[int, bytes]]:
        """Send a request that may be refused. The result is its status and its answer."""
        return self._threads.submit(self._exchange, post)

    def flat_out(self, in_flight: int, seconds: float) -> float:
        """Keep so many requests in flight, and return the rate in a window of that length.

        As in a trial, the window opens once all are under way, and a request that straddles an edge
        counts by the fraction inside.
        """
        spans: list[list[tuple[int, int]]] = [[] for _ in range(in_flight)]
        opened = closed = 0

        def repeat(own: list[tuple[int, int]]) -> None:
            while not (closed and own and own[-1][1] > closed):
                began = time.monotonic_ns()
                own.append((began, max(reply.result().ended for reply in self._request())))

        with ThreadPoolExecutor(in_flight) as users:
            running = [users.submit(repeat, own) for own in spans]
            try:
                while not all(spans) and not any(user.done() for user in running):
                    time.sleep(0.01)
                opened = time.monotonic_ns()
                time.sleep(seconds)
            finally:
                closed = time.monotonic_ns()
        for user in running:
            user.result()
        began, ended = np.array([span for own in spans for span in own]).T
        inside = np.clip(ended, opened, closed) - np.clip(began, opened, closed)
        return float((inside / (ended - began)).sum()) * 1e9 / (closed - opened)

    def offer(self, arrivals: Times, longest_wait_s: float) -> tuple[Times, Times]:
        """Send requests at these times. Return each one's latency, and the length of its last call.

        It stops sending once a request has waited too long, and then returns fewer.
        """
        opens, sent, oldest = time.monotonic_ns() + 10**7, list[list[Future[Reply]]](), 0
        for arrival in arrivals.tolist():
            time.sleep(max(0, opens + arrival - time.monotonic_ns()) / 1e9)
            while oldest < len(sent) and all(reply.done() for reply in sent[oldest]):
                oldest += 1
            if arrival - arrivals[oldest] > longest_wait_s * 1e9:
                break
            sent.append(self._request())
        last = [max((own.result() for own in each), key=lambda own: own.ended) for each in sent]
        latency = np.array([reply.ended for reply in last]) - opens - arrivals[: len(last)]
        return latency, np.array([reply.call for reply in last])

    def _request(self) -> list[Future[Reply]]:
        posts = [post for requests in self._each_model for post in next(requests)]
        return [self._threads.submit(self._timed, post) for post in posts]

    def _timed(self, post: Post) -> Reply:
        answer = self._send(post)
        # Parsing large outputs would take the workers' CPUs.
        [call_ms] = re.findall(rb'"call_ms": ([^,]+)', answer[:100])
        return Reply(time.monotonic_ns(), round(float(call_ms) * 1e6))

    def _send(self, post: Post) -> bytes:
        status, answer = self._exchange(post)
        if status != 200:
            raise ServerFailed(f"the server answered {status}: {answer[:300]!r}")
        return answer

    def _exchange(self, post: Post) -> tuple[int, bytes]:
        # The server closes a connection that has been idle for five seconds.
        if time.monotonic() > getattr(self._local, "used", 0) + 3:
            self._local.connection = http.client.HTTPConnection("127.0.0.1", self._port, _TIMEOUT_S)
            self._connections.append(self._local.connection)
        try:
            self._local.connection.request("POST", *post, {"Content-Type": "application/json"})
            response = self._local.connection.getresponse()
            answer: bytes = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise ServerFailed(f"the server did not answer: {error!r}") from None
        self._local.used = time.monotonic()
        return response.status, answer


def _traffic(setup: DeployedSetup, model: int) -> cycle[list[Post]]:
    """Return the posts of one request after another, whose sizes have the measured mix."""
    part, path = setup.prepared.parts[model], setup.path_of(model)
    count, calls = part.spec.per_request, part.calls

    def post(feed: dict[str, Any], items: int) -> Post:
        return path, json.dumps(_body(setup, model, feed, items)).encode()

    if not (calls and part.spec.sizes):
        return cycle([[post(feeds.load(part.task.inputs), count)]])
    each = [post(feed, 1) for feed in _feed_of_each_shape(part)]
    order = spread_order(calls.shapes.of_items, [0] * len(each))
    # Threads share the cycle, and could not share a generator.
    firsts = range(0, count * len(order), count)
    return cycle(
        [[each[order[n % len(order)]] for n in range(first, first + count)] for first in firsts]
    )


def _feed_of_each_shape(part: PreparedPart) -> list[dict[str, Any]]:
    assert part.calls and part.spec.sizes
    if part.calls.feeds:
        return [first for first, *_ in feed_sets.load(part.calls.feeds, part.task.inputs)[0]]
    dimensions = part.spec.sizes.dimensions
    return [dict(zip(dimensions, shape, strict=True)) for shape in part.calls.shapes.shapes]


def _body(setup: DeployedSetup, model: int, feed: dict[str, Any], items: int) -> dict[str, Any]:
    part, named = setup.prepared.parts[model], {"model": setup.names[model]}
    if not part.task.inputs:
        return {**named, "items": items, "sizes": feed}
    rows = {
        name: np.take(feed[name], range(items), axis, mode="wrap")
        for name, axis in part.model.batch_axes
    }
    return {**named, "inputs": {name: wire.packed(own) for name, own in (feed | rows).items()}}
