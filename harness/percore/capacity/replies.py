"""What a client sees of a server under load. It cannot see the server's queue or its batches."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from percore.capacity.costs import Times
from percore.capacity.search import Narrator
from percore.results.models import ClientUse
from percore.results.tokens import TokenCounts


@dataclass(frozen=True)
class Replies:
    """One unbroken window of arrivals. The arrays have an entry for each request that was sent."""

    latency: Times  # Nanoseconds pass from the scheduled arrival to the last byte or the fault.
    failed: NDArray[np.bool_]  # These were refused, cut off or timed out, or got an error.
    failures: dict[str, int]  # This counts them by status or by cause.
    unsent: int  # The window was ended as an overload before these had arrived.
    seconds: float
    is_void: bool  # The client fell behind its schedule, so the window says nothing of the server.
    client: ClientUse
    tokens: TokenCounts | None = None  # They are counted with `--api`.
    # If the server generates, this has each request's `ttft` and `tpot`, in nanoseconds.
    token_times: dict[str, Times] = field(default_factory=dict)


class ServerTarget(Narrator, Protocol):
    """A server that is ready, and a client of it."""

    def offer(self, arrivals: Times, limit_s: float) -> Replies:
        """Send requests at the given times, and return once the server is idle again.

        `limit_s` is the loosest latency target, which says when a queue has grown beyond doubt.
        """
