"""The value that `deploy` returns."""

from __future__ import annotations

from percore.results.figures import Record
from percore.results.models import Result


class Deployment(Record):
    """A folder that serves a case."""

    folder: str
    case_id: str
    setup: str
    rate: str  # It says what was measured without a server.
    start: str  # These commands start the server, from within the folder.
    notes: list[str] = []
    can_verify: bool = True
    verification: Result | None = None
    saved: str | None = None  # This file holds the verification.
