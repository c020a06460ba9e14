"""What a client sees of a server under load. It cannot see the server's queue or its batches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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

    @classmethod
    def joined(cls, windows: Sequence[Replies]) -> Replies:
        """Return the times and failures of some windows as those of one."""
        return replace(
            windows[0],
            latency=np.concatenate([window.latency for window in windows]),
            failed=np.concatenate([window.failed for window in windows]),
            failures=dict(sum((Counter(window.failures) for window in windows), Counter[str]())),
            seconds=sum(window.seconds for window in windows),
            tokens=None,
            token_times={
                name: np.concatenate([window.token_times[name] for window in windows])
                for name in windows[0].token_times
            },
        )


class ServerTarget(Narrator, Protocol):
    """A server that is ready, and a client of it."""

    def offer(self, arrivals: Times, limit_s: float, rows: Times | None = None) -> Replies:
        """Send requests at the given times, and return once the server is idle again.

        `limit_s` is the loosest latency target, which says when a queue has grown beyond doubt.
        With `--api`, `rows` has the row of the trace for each request, or `TYPICAL`.
        """
