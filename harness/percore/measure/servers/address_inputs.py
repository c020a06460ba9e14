"""Presents the inputs in a request's path and query as a JSON body, so that they can be altered."""

from __future__ import annotations

import json
import re
from urllib.parse import quote, unquote_plus

from percore.artifacts.request_bodies import JSON, Body
from percore.settings.secrets import REFERENCE

_LITERAL = r"-?(0|[1-9]\d{0,30})(\.\d+)?|true|false"
_QUERY_VALUE = re.compile(r"[?&](?P<name>[^=&]+)=(?P<value>[^&]+)")
_SEGMENT = re.compile(r"(?P<value>[^/]+)")
_ROUTE = re.compile(r"(/api|/v\d+\w*)*/[^/]*")  # Its first word, after any prefix, is no input.
_ID = re.compile(r"\d+|[0-9a-f-]{16,}")


class AddressInputs:
    """The values of a query, and the segments of a path. Beside a body, only its ids count."""

    def __init__(self, address: str, has_body: bool) -> None:
        path, found = address.partition("?")[0], {}
        route = _ROUTE.match(path)
        for match in _SEGMENT.finditer(path, route.end() if route else 0):
            if _ID.fullmatch(match["value"]) or not has_body:
                found[f"{path[: match.start()]}..."] = match
        found |= {match["name"]: match for match in _QUERY_VALUE.finditer(address, len(path))}
        self._address = address
        self._matches = {name: match for name, match in found.items() if not _is_fixed(name, match)}
        values = {name: _parsed(match["value"]) for name, match in self._matches.items()}
        self.bodies = [Body(json.dumps(values).encode(), JSON, "")] if values else []

    def address_with(self, body: Body) -> str:
        """Return the address with the values of a variant of the body."""
        address, values = self._address, json.loads(body.content)
        for name, match in sorted(self._matches.items(), key=lambda item: -item[1].start()):
            if values[name] != _parsed(match["value"]):
                start, end = match.span("value")
                address = address[:start] + quote(str(values[name]), safe="") + address[end:]
        return address


def _is_fixed(name: str, match: re.Match[str]) -> bool:
    """Return whether this is the model's name, or a secret, which must never be sent altered."""
    return name == "model" or bool(REFERENCE.search(match["value"]))


def _parsed(value: str) -> object:
    return json.loads(value) if re.fullmatch(_LITERAL, value, re.ASCII) else unquote_plus(value)
