"""The values of `--queue`."""

from __future__ import annotations

from typing import Any

from percore.errors import unknown
from percore.settings import values

SHARED, PER_WORKER = "shared", "per-worker"


def queue(value: Any) -> str:
    """Parse one entry of `--queue`."""
    entry = values.name(value).replace("_", "-").replace(" ", "-")
    if entry not in (SHARED, PER_WORKER):
        raise unknown("queue", entry, [SHARED, PER_WORKER])
    return entry
