"""The windows in which percore's client fell behind its schedule. They say nothing of a server."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from percore import text
from percore.capacity.replies import Replies
from percore.capacity.steps import rounded_rate
from percore.results.models import Point
from percore.targets import Target

_IN_A_ROW, _EASIER = 3, 0.6  # After so many void windows, the rate is cut by this factor.
_TOO_MANY = 9


class ClientTooSlow(Exception):
    """The client fell behind in every window, so nothing is known of the server."""


@dataclass
class VoidWindows:
    """One search's void windows, each with its rate."""

    windows: list[tuple[float, Replies]] = field(default_factory=list)
    in_a_row: int = 0
    client_rate: float = math.inf  # The client cannot keep to the schedule of a higher one.

    @property
    def are_too_many(self) -> bool:
        """Whether they should end a search that has had no other window."""
        return len(self.windows) >= _TOO_MANY

    def add(self, rate: float, replies: Replies, highest_kept: float) -> None:
        """Note a window. If that goes on above any rate that the client kept, ask less of it."""
        self.windows.append((rate, replies))
        self.in_a_row += 1
        if self.in_a_row % _IN_A_ROW == 0 and rate > highest_kept:
            self.client_rate = max(rounded_rate(_EASIER * rate), highest_kept)

    def error(self) -> ClientTooSlow:
        """Return the error for a search that had no other window."""
        rate, replies = min(self.windows, key=lambda window: window[0])
        return ClientTooSlow(
            f"percore's client could not keep to its schedule, even at {text.number(rate, 3)} "
            f"requests a second (it ran {text.number(replies.client.lateness_ms, 3)} ms late), "
            "so the server's limit is unknown. Leave a CPU free for the client, and stop other "
            "work on this machine."
        )

    def points(self, targets: Sequence[Target]) -> list[Point]:
        """Return a point with no requests for each rate."""
        points = []
        for rate in sorted({rate for rate, _ in self.windows}):
            windows = [replies for tried, replies in self.windows if tried == rate]
            point = Point(rate=rate, measured=True, requests=0)
            point.outcomes = {str(target): "void" for target in targets}
            point.seconds = sum(replies.seconds for replies in windows)
            point.client = windows[-1].client
            points.append(point)
        return points
