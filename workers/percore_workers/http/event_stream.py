"""Reads an answer in OpenAI's protocol as it arrives: when its tokens came, and how it ended."""

from __future__ import annotations

import re
from typing import Any

import orjson

from percore_workers.http.log import CUT, ERROR_IN_STREAM, NO_USAGE, OK

_OUTPUTS = ("content", "reasoning_content", "reasoning", "tool_calls", "refusal")
_NEARLY = 0.75
_PROMPT_TOKENS = re.compile(rb'"prompt_tokens"\s*:\s*(\d{1,12})')


class EventStream:
    """One streamed answer. Moments are those that `feed` is given, and 0 until they are known."""

    def __init__(self) -> None:
        self.first = 0  # The first token came at this moment.
        self.last = 0
        self.longest_gap = 0
        self.prompt_tokens = self.output_tokens = 0
        self.cached_tokens = -1  # The server has not said.
        self.error = ""
        self._is_finished = False
        self._began = 0  # This is when the first chunk came that gave no role.
        self._line, self._after_return = b"", False
        self._data: list[bytes] = []
        self._lengths: list[int] = []  # This has the characters of each chunk of tokens.

    @property
    def later_tokens(self) -> int:
        """The tokens that came after the first chunk.

        Most servers that merge tokens into chunks send the first alone. The first chunk is taken
        to be merged too if its text is nearly as long as the others'.
        """
        lengths, tokens = self._lengths, self.output_tokens
        if not sum(lengths):
            return tokens - 1
        usual, by_text = tokens / len(lengths), tokens * lengths[0] / sum(lengths)
        return tokens - (round(usual) if by_text >= max(2, _NEARLY * usual) and usual > 1 else 1)

    def feed(self, read: bytes, now: int) -> None:
        """Take the next bytes, which may end anywhere."""
        if self._after_return and read.startswith(b"\n"):
            read = read[1:]
        self._after_return = read.endswith(b"\r")
        lines = (self._line + read).splitlines()
        self._line = lines.pop() if lines and not read.endswith((b"\n", b"\r")) else b""
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line.startswith(b"error:"):
                self.error = line.decode(errors="replace")
            elif self._data and not line:
                data, self._data = b"\n".join(self._data), []
                self._take(data, now)

    def outcome(self, now: int) -> int:
        """Return how it ended, once all its bytes have been fed."""
        self.feed(b"\n\n", now)
        if self.error:
            return ERROR_IN_STREAM
        if not self._is_finished:
            return CUT
        return OK if self.prompt_tokens and self.output_tokens else NO_USAGE

    def _take(self, data: bytes, now: int) -> None:
        if data.strip() in (b"[DONE]", b""):
            return
        try:
            self._take_event(_parsed(data), now)
        except (ValueError, TypeError, AttributeError, LookupError):
            self.error = data.decode(errors="replace")

    def _take_event(self, event: Any, now: int) -> None:
        if event.get("error") or event.get("object") == "error":
            raise ValueError
        if usage := event.get("usage"):
            self.prompt_tokens = _count(usage.get("prompt_tokens") or 0)
            self.output_tokens = _count(usage.get("completion_tokens") or 0)
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            self.cached_tokens = -1 if cached is None else _count(cached)
        if self._is_finished or not (choices := event.get("choices")):
            return
        delta, reason = choices[0].get("delta") or {}, choices[0].get("finish_reason")
        if reason in ("error", "abort"):
            raise ValueError
        self._is_finished = bool(reason)
        if self.first:  # A token may have no text, so every later chunk counts.
            self.longest_gap, self.last = max(self.longest_gap, now - self.last), now
        elif choices[0].get("text") or any(map(delta.get, _OUTPUTS)):
            self.first = self.last = now
        elif reason:
            self.first, self.last = self._began or now, now
        elif not delta.get("role"):
            self._began = self._began or now
        text = choices[0].get("text") or next(filter(None, map(delta.get, _OUTPUTS)), "")
        if self.first and (text or not reason):
            self._lengths.append(len(text))


class Embedding(EventStream):
    """An answer that comes whole. Parsing its numbers would only cost CPU."""

    def feed(self, read: bytes, now: int) -> None:
        self._data.append(read)

    def outcome(self, now: int) -> int:
        usage = _PROMPT_TOKENS.search(b"".join(self._data))
        self.prompt_tokens = int(usage[1]) if usage else 0
        return OK if self.prompt_tokens else NO_USAGE


def reader_for(api: str) -> EventStream:
    """Return a reader for one answer."""
    return Embedding() if api == "embeddings" else EventStream()


def _parsed(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:  # A token may be a part of a character.
        return orjson.loads(re.sub(r"\\u[dD]", "", data.decode(errors="replace")))


def _count(value: Any) -> int:
    if not 0 <= value < 2**40:
        raise ValueError
    return int(value)
