"""The requests that a server is sent, made from the settings."""

from __future__ import annotations

import base64
import hashlib
import json
from dataclasses import dataclass, field

from percore.artifacts import request_bodies
from percore.artifacts.request_bodies import Body
from percore.errors import UsageError
from percore.settings.table import Settings
from percore_workers.http.messages import PostFields
from percore_workers.sources.base import Source
from percore_workers.sources.servers import ServerUrl

_USUAL_PATH, USUAL_READY = "/predict", "/health"


@dataclass(frozen=True)
class Post:
    """One HTTP request. With no body it is a GET."""

    path: str
    body: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def fields(self) -> PostFields:
        """The form in which the client's processes take it."""
        body = None if self.body is None else base64.b64encode(self.body).decode()
        return {"path": self.path, "body": body, "headers": self.headers}


def posts_for(source: Source, settings: Settings) -> list[Post]:
    """Return a post for each body of `--request`, or else one GET."""
    if not settings.request:
        return [post_of(None, source, settings)]
    return [post_of(body, source, settings) for body in request_bodies.read(settings.request)]


def address_of(source: Source, settings: Settings) -> str:
    """Return the path and query of the requests, with a reference for any secret."""
    route = source.route if isinstance(source, ServerUrl) else ""
    return settings.path or route or _USUAL_PATH


def post_of(body: Body | None, source: Source, settings: Settings) -> Post:
    """Return the request that carries a body, or with none, a GET."""
    path = settings.secrets.revealed(address_of(source, settings))
    if not body:
        return Post(path, None, headers_of(settings))
    if settings.form:
        body = _as_upload(body, settings.form)
    return Post(path, body.content, {"content-type": body.media_type} | headers_of(settings))


def headers_of(settings: Settings) -> dict[str, str]:
    """Return the user's headers with their values, by their names in lower case."""
    pairs = (header.partition(": ") for header in settings.header)
    # A variable that was set from a file often ends with a line break.
    headers = {name.lower(): settings.secrets.revealed(value).strip() for name, _, value in pairs}
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):
            raise UsageError(f"the value of the header {name} is not plain ASCII on one line")
    return headers


def _as_upload(body: Body, form_field: str) -> Body:
    boundary = hashlib.sha256(body.content).hexdigest()  # The content cannot contain its own hash.
    head = (
        f"--{boundary}\r\nContent-Disposition: form-data; name={json.dumps(form_field)}; "
        f"filename={json.dumps(body.name)}\r\nContent-Type: {body.media_type}\r\n\r\n"
    )
    content = head.encode() + body.content + f"\r\n--{boundary}--\r\n".encode()
    return Body(content, f"multipart/form-data; boundary={boundary}", body.name)
