"""The values of `--queue`."""

from __future__ import annotations

from typing import Any

from percore.errors import unknown
from percore.settings import values

SHARED, PER_WORKER = "shared", "per-worker"


def queue(value: Any) -> str:
    """Parse one entry of `--queue`."""
    name = values.name(value).replace("_", "-").replace(" ", "-")
    if name not in (SHARED, PER_WORKER):
        raise unknown("queue", name, [SHARED, PER_WORKER])
    return name
