"""Tells a model's answer to an altered request from a default answer for unknown values."""

from __future__ import annotations

import re

from percore.measure.servers.body_variants import Way


class OwnAnswers:
    """The answers to the variants of one request.

    Each request is sent twice, to leave out what changes with every answer, such as a time.
    """

    def __init__(self, request: bytes, first: bytes, second: bytes, way: Way) -> None:
        """Take the original request and its answers. Altered data may get the same label."""
        self._request, self._way = _words(request), way
        self._original = _words(first) & _words(second)
        self._most_changes = 2 * len(_words(first) ^ _words(second))
        self._seen: set[frozenset[bytes]] = set()

    def add(self, request: bytes, first: bytes, second: bytes) -> bool:
        """Return whether a variant's two answers come from the model."""
        if len(_words(first) ^ _words(second)) > self._most_changes:  # The default is random.
            return False
        echo = self._request | _words(request)
        answer = (_words(first) & _words(second)) - echo
        is_new = answer not in self._seen
        self._seen.add(answer)
        if self._way.may_be_ignored:
            return len(self._seen) > 1
        return is_new or (self._way.is_data and answer == self._original - echo)


def _words(content: bytes) -> frozenset[bytes]:
    return frozenset(re.findall(rb"[\w.-]+", content))
