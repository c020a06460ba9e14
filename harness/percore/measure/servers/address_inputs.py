"""Presents the inputs in a request's path and query as a JSON body, so that they can be altered."""

from __future__ import annotations

import json
import re
from urllib.parse import quote, unquote_plus

from percore.artifacts.request_bodies import JSON, Body
from percore.settings.secrets import REFERENCE

_NUMBER = r"-?(0|[1-9]\d{0,30})(\.\d+)?"
_QUERY_VALUE = re.compile(r"[?&](?P<name>[^=&]+)=(?P<value>[^&]+)")
_ID_SEGMENT = re.compile(r"(?P<name>[^/]*)/(?P<value>\d+|[0-9a-f-]{16,})(?![^/])")
_LAST_SEGMENT = re.compile(r"(?P<value>[^/]+)/?$")
_ROUTE = re.compile(r"[A-Za-z][A-Za-z0-9_:-]*")


class AddressInputs:
    """The values of a query and the ids in a path, or for a GET with neither, its last segment."""

    def __init__(self, address: str, has_body: bool) -> None:
        path = address.partition("?")[0]
        ids = {f"{match['name']} id": match for match in _ID_SEGMENT.finditer(path)}
        query = {match["name"]: match for match in _QUERY_VALUE.finditer(address, len(path))}
        found = {name: match for name, match in (ids | query).items() if not _is_fixed(name, match)}
        last = None if found or has_body else _LAST_SEGMENT.search(path)
        self._address, self._matches = address, {"path": last} if last else found
        # If a server refuses another such word, it names a route, and is not an input.
        self.may_be_a_route = bool(last and _ROUTE.fullmatch(last["value"]))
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
    return json.loads(value) if re.fullmatch(_NUMBER, value, re.ASCII) else unquote_plus(value)
