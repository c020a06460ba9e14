"""Latency targets, which the settings, the analysis and the reports all refer to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # `percore --help` imports this module, and numpy would slow it.
    import numpy as np
    from numpy.typing import NDArray

PERCENTILES = (50, 90, 95, 99)


@dataclass(frozen=True)
class Target:
    """A limit on one percentile of the latency."""

    percentile: int
    limit_s: float

    def __str__(self) -> str:
        return f"p{self.percentile} {self.limit_s * 1e3:g} ms"

    @property
    def allowed(self) -> float:
        """The share of requests that may be late."""
        return 1 - self.percentile / 100

    def late(self, latency_ns: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether each request is over the limit."""
        return latency_ns > self.limit_s * 1e9


def targets_in(settings: Mapping[str, Any]) -> list[Target]:
    """Return the targets among some settings, with the highest percentile first."""
    return [
        Target(percentile, limit_s)
        for percentile in reversed(PERCENTILES)
        for limit_s in settings.get(f"p{percentile}") or []
    ]
