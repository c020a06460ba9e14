"""Sends requests to the copies of a server, and logs how each one ended."""

from __future__ import annotations

import asyncio
import base64
import time
from array import array
from typing import TYPE_CHECKING, Any

import aiohttp
from yarl import URL

from percore_workers.http.event_stream import EventStream
from percore_workers.http.log import CUT, NOT_CONNECTED, OK, STALLED, TIMED_OUT

if TYPE_CHECKING:
    from percore_workers.http.messages import AnswerFields, ClientRequest, PostFields

# Servers close a connection that has been idle for 2 s or more, and reusing it then would fail.
_IDLE_S = 1.5
# A request is given up after this many times the longest success so far, and at least the seconds.
_TIMEOUT_FACTOR, _LEAST_TIMEOUT_S = 30, 5.0
# Once a server has been seen to lose requests, waiting that long for each would use up the budget.
_LOSSY_FACTOR, _LOSSY_TIMEOUT_S = 8, 1.0


class _Prepared:
    """One HTTP request, with its address on every copy."""

    def __init__(self, post: PostFields, origins: list[str]) -> None:
        self.body = None if post["body"] is None else base64.b64decode(post["body"])
        self.method = "GET" if self.body is None else "POST"
        self.headers = post["headers"]
        self.urls = [URL(origin + post["path"]) for origin in origins]


class Sender:
    """One process's connections to a server. Make it inside the event loop, and `close` it."""

    def __init__(self, request: ClientRequest, keep_alive: bool) -> None:
        self._origins, self._most_s = request["origins"], request["timeout_s"]
        self._traffic = [
            [_Prepared(post, self._origins) for post in posts] for posts in request["traffic"]
        ]
        reuse: Any = {"keepalive_timeout": _IDLE_S} if keep_alive else {"force_close": True}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, **reuse),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._session._retry_connection = False  # It would repeat a GET that was cut off.
        self._log = array("q")
        self._has_timed_out = False
        self.longest_ns = 0  # No successful request has taken longer.
        self.least_timeout_s = 0.0

    @property
    def kinds(self) -> int:
        """The number of different requests in the traffic."""
        return len(self._traffic)

    async def close(self) -> None:
        """Close the connections."""
        await self._session.close()

    def take_log(self) -> bytes:
        """Return the rows of `log.COLUMNS` since the last call."""
        rows, self._log = self._log, array("q")
        return rows.tobytes()

    async def send(self, copy: int, kind: int, due: int | None = None) -> int:
        """Send one request, log it, and return its outcome. It ends with the last of its posts."""
        posts, sent = self._traffic[kind % len(self._traffic)], time.monotonic_ns()
        if len(posts) == 1:
            outcome = await self._outcome(posts[0], copy)
        else:
            outcomes = await asyncio.gather(*(self._outcome(post, copy) for post in posts))
            outcome = next((failed for failed in outcomes if failed != OK), OK)
        ended = time.monotonic_ns()
        self._log.extend((copy, sent if due is None else due, sent, ended, outcome))
        if outcome == OK:
            self.longest_ns = max(self.longest_ns, ended - sent)
        elif outcome == TIMED_OUT:
            self._has_timed_out = True
        return outcome

    async def ask(
        self, post: PostFields, copy: int, timeout_s: float, stall_s: float
    ) -> AnswerFields:
        """Send a request that is not logged, and return its whole answer."""
        began, headers = time.monotonic(), {}
        try:
            async with self._request(_Prepared(post, self._origins), copy, timeout_s) as reply:
                status, body = await _whole(reply, stall_s)
                headers = dict(reply.headers)
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError) as error:
            status, body = fault(error), str(error).encode()
        return {
            "status": status,
            "body": base64.b64encode(body).decode(),
            "headers": {name.lower(): value for name, value in headers.items()},
            "seconds": time.monotonic() - began,
        }

    async def _outcome(self, post: _Prepared, copy: int) -> int:
        try:
            # The server compresses as it would for anyone. Undoing that would only cost CPU here.
            async with self._request(post, copy, self._timeout_s(), False) as reply:
                while await reply.content.readany():
                    pass
                return OK if 200 <= reply.status < 300 else reply.status
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError) as error:
            return fault(error)

    def _request(self, post: _Prepared, copy: int, timeout_s: float, unpack: bool = True) -> Any:
        return self._session.request(
            post.method,
            post.urls[copy],
            data=post.body,
            headers=post.headers,
            allow_redirects=False,
            auto_decompress=unpack,
            timeout=aiohttp.ClientTimeout(total=timeout_s),
        )

    def _timeout_s(self) -> float:
        factor, least_s = _TIMEOUT_FACTOR, _LEAST_TIMEOUT_S
        if self._has_timed_out:
            factor, least_s = _LOSSY_FACTOR, _LOSSY_TIMEOUT_S
        usual_s = min(self._most_s, max(least_s, factor * self.longest_ns / 1e9))
        return max(self.least_timeout_s, usual_s)


async def _whole(reply: aiohttp.ClientResponse, stall_s: float) -> tuple[int, bytes]:
    """Return an answer's status and body. With `stall_s`, give up on tokens that have stopped."""
    if not stall_s:
        return reply.status, await reply.read()
    stream, body = EventStream(), b""
    while True:
        left_s = stream.last / 1e9 + stall_s - time.monotonic() if stream.first else None
        try:
            read = await asyncio.wait_for(reply.content.readany(), left_s)
        except asyncio.TimeoutError:
            return STALLED if stream.first else TIMED_OUT, b""
        if not read:
            return reply.status, body
        body += read
        stream.feed(read, time.monotonic_ns())


def fault(error: Exception) -> int:
    """Return the outcome of a request that raised an error."""
    if isinstance(error, asyncio.TimeoutError):
        return TIMED_OUT
    return NOT_CONNECTED if isinstance(error, aiohttp.ClientConnectorError) else CUT
