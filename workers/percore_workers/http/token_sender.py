"""Sends a language model's requests, and logs their tokens too."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from percore_workers.http import openai
from percore_workers.http.event_stream import EventStream, reader_for
from percore_workers.http.log import OK, STALLED, TIMED_OUT, TYPICAL
from percore_workers.http.openai import Dialect, Prompt
from percore_workers.http.sender import Sender, fault

if TYPE_CHECKING:
    from percore_workers.http.messages import ClientRequest, PromptsCommand

# A request is given up once it has had no token for this many times the longest success, and at
# least the seconds. How long it takes in all depends on its length.
_SILENCE_FACTOR, _LEAST_SILENCE_S = 6, 5.0
_NO_TIMEOUT = aiohttp.ClientTimeout()


class TokenSender(Sender):
    """A sender whose traffic is prompts. Each pass through them has other words."""

    def __init__(self, request: ClientRequest, command: PromptsCommand) -> None:
        self._dialect, self._nonce = Dialect(*command["dialect"]), command["nonce"]
        # llama-server closes a connection after a stream, though it has said that it will not.
        super().__init__(request, keep_alive=self._dialect.api == "embeddings")
        self._prompts = [Prompt(*fields) for fields in command["prompts"]]
        self._typical = Prompt(*command["typical"])
        self._urls = [URL(origin + self._dialect.path) for origin in self._origins]

    @property
    def kinds(self) -> int:
        return len(self._prompts)

    async def send(self, copy: int, kind: int, due: int | None = None) -> int:
        """Send a prompt. Its `kind` counts on through the passes, or is negative for `TYPICAL`."""
        passes, index = (kind, TYPICAL) if kind < 0 else divmod(kind, self.kinds)
        prompt = self._typical if kind < 0 else self._prompts[index]
        body = openai.body_of(prompt, self._dialect, f"{self._nonce} {passes}", index)
        answer, sent = reader_for(self._dialect.api), time.monotonic_ns()
        reading = asyncio.ensure_future(self._read(answer, copy, body))
        outcome = await self._unless_silent(reading, answer, sent)
        ended = time.monotonic_ns()
        self._log.extend((copy, sent if due is None else due, sent, ended, outcome, index))
        self._log.extend((answer.first, answer.last, answer.longest_gap))
        self._log.extend((answer.prompt_tokens, answer.output_tokens, answer.cached_tokens))
        self._log.append(answer.later_tokens)
        if outcome == OK:
            self.longest_ns = max(self.longest_ns, ended - sent)
        return outcome

    async def _unless_silent(
        self, reading: asyncio.Task[int], answer: EventStream, sent: int
    ) -> int:
        """Return a request's outcome, or end it if it goes too long without a token."""
        while True:
            usual_s = max(_LEAST_SILENCE_S, _SILENCE_FACTOR * self.longest_ns / 1e9)
            silence_s = min(self._most_s, max(self.least_timeout_s, usual_s))
            # Until one request has succeeded, nothing says how long reading a prompt may take.
            limit_s = silence_s if answer.first or self.longest_ns else self._most_s
            left_s = limit_s - (time.monotonic_ns() - (answer.last or sent)) / 1e9
            if left_s <= 0:
                reading.cancel()
                return STALLED if answer.first else TIMED_OUT
            if (await asyncio.wait([reading], timeout=min(left_s, silence_s)))[0]:
                return reading.result()

    async def _read(self, answer: EventStream, copy: int, body: bytes) -> int:
        try:
            async with self._session.post(
                self._urls[copy],
                data=body,
                headers=self._dialect.headers,
                allow_redirects=False,
                timeout=_NO_TIMEOUT,
            ) as reply:
                while read := await reply.content.readany():
                    answer.feed(read, time.monotonic_ns())
        except (aiohttp.ClientError, asyncio.TimeoutError, OSError) as error:
            return fault(error)
        return answer.outcome(time.monotonic_ns()) if 200 <= reply.status < 300 else reply.status
