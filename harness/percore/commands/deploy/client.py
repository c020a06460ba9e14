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
from percore.capacity.costs import Times
from percore.commands.deploy.served_model import ServedModel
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


def example(model: ServedModel) -> dict[str, Any]:
    """Return a request of one item, for a user to try. Its values are made up."""
    task = model.part.task
    feed = feeds.load(str(model.examples[task.inputs])) if task.inputs else task.sizes
    return _body(model, feed, 1)


def whole_batch(model: ServedModel) -> Post:
    """Return a request of the measured batch, whose right outputs the reference holds."""
    task = model.part.task
    return _post(model, feeds.load(task.inputs) or task.sizes, task.batch)


class Client:
    """An HTTP client whose threads each keep a connection. Always call `close`."""

    def __init__(self, models: list[ServedModel], port: int) -> None:
        self._port, self._local = port, threading.local()
        self._connections: list[http.client.HTTPConnection] = []
        self._threads = ThreadPoolExecutor(_MOST_IN_FLIGHT)
        self._traffic = [_traffic(model) for model in models]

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

    def peak_rate(self, in_flight: int, seconds: float) -> float:
        """Keep so many requests in flight, and return the rate in a window of that length.

        As in a trial, the window opens once all are under way, and a request that straddles an edge
        counts by the fraction inside.
        """
        spans: list[list[tuple[int, int]]] = [[] for _ in range(in_flight)]
        opened = closed = 0

        def repeat(user_spans: list[tuple[int, int]]) -> None:
            while not (closed and user_spans and user_spans[-1][1] > closed):
                began = time.monotonic_ns()
                user_spans.append((began, _last_reply(self._request()).ended))

        with ThreadPoolExecutor(in_flight) as users:
            running = [users.submit(repeat, user_spans) for user_spans in spans]
            try:
                while not all(spans) and not any(user.done() for user in running):
                    time.sleep(0.01)
                opened = time.monotonic_ns()
                time.sleep(seconds)
            finally:
                closed = time.monotonic_ns()
        for user in running:
            user.result()
        began, ended = np.array([span for user_spans in spans for span in user_spans]).T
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
        last = [_last_reply(replies) for replies in sent]
        latency = np.array([reply.ended for reply in last]) - opens - arrivals[: len(last)]
        return latency, np.array([reply.call for reply in last])

    def _request(self) -> list[Future[Reply]]:
        posts = [post for requests in self._traffic for post in next(requests)]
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


def _last_reply(replies: list[Future[Reply]]) -> Reply:
    """Wait for the replies to all the posts of one request, and return the one that came last."""
    return max((reply.result() for reply in replies), key=lambda reply: reply.ended)


def _traffic(model: ServedModel) -> cycle[list[Post]]:
    """Return the posts of one request after another, whose sizes have the measured mix."""
    part = model.part
    count, calls = part.spec.per_request, part.calls
    if not (calls and part.spec.sizes):
        return cycle([[_post(model, feeds.load(part.task.inputs), count)]])
    posts = [_post(model, feed, 1) for feed in _feed_of_each_shape(part)]
    order = spread_order(calls.shapes.of_items, [0] * len(posts))
    # Threads share the cycle, and could not share a generator.
    firsts = range(0, count * len(order), count)
    return cycle(
        [[posts[order[n % len(order)]] for n in range(first, first + count)] for first in firsts]
    )


def _feed_of_each_shape(part: PreparedPart) -> list[dict[str, Any]]:
    assert part.calls and part.spec.sizes
    if part.calls.feeds:
        return [first for first, *_ in feed_sets.load(part.calls.feeds, part.task.inputs)[0]]
    dimensions = part.spec.sizes.dimensions
    return [dict(zip(dimensions, shape, strict=True)) for shape in part.calls.shapes.shapes]


def _post(model: ServedModel, feed: dict[str, Any], items: int) -> Post:
    return model.path, json.dumps(_body(model, feed, items)).encode()


def _body(model: ServedModel, feed: dict[str, Any], items: int) -> dict[str, Any]:
    if not model.part.task.inputs:
        return {"model": model.name, "items": items, "sizes": feed}
    rows = {
        name: np.take(feed[name], range(items), axis, mode="wrap")
        for name, axis in model.part.model.batch_axes
    }
    inputs = {name: wire.packed(array) for name, array in (feed | rows).items()}
    return {"model": model.name, "inputs": inputs}
