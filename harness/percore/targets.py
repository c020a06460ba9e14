"""Latency targets, which the settings, the analysis and the reports all refer to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:  # `percore --help` imports this module, and numpy would slow it.
    import numpy as np
    from numpy.typing import NDArray

PERCENTILES = (50, 90, 95, 99)
USUAL_ATTAINMENT = 0.99


class Judged(Protocol):
    """What a target reads of a server's `Replies`."""

    @property
    def latency(self) -> NDArray[np.int64]: ...

    @property
    def failed(self) -> NDArray[np.bool_]: ...

    @property
    def token_times(self) -> Mapping[str, NDArray[np.int64]]: ...


@dataclass(frozen=True)
class Target:
    """A limit on one percentile of the latency."""

    percentile: int
    limit_s: float

    def __str__(self) -> str:
        return f"p{self.percentile} {self.limit_s * 1e3:g} ms"

    @property
    def after_a_rate(self) -> str:
        """The words that follow a rate which meets it, as in `within p99 200 ms`."""
        return f"within {self}"

    def options(self) -> dict[str, str]:
        """Return the settings that ask for it, as a user would type them."""
        return {f"p{self.percentile}": _typed(self.limit_s)}

    def flags(self) -> list[str]:
        """Return the words of a command line that ask for it."""
        return [word for name, value in self.options().items() for word in (f"--{name}", value)]

    @property
    def allowed(self) -> float:
        """The share of requests that may be late."""
        return 1 - self.percentile / 100

    @property
    def percent_good(self) -> float:
        """The percentage of requests that must not be late."""
        return round(100 * (1 - self.allowed), 6)

    def late(self, latency_ns: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether each request is over the limit."""
        return latency_ns > self.limit_s * 1e9

    def missed(self, replies: Judged) -> NDArray[np.bool_]:
        """Return whether each of a server's requests failed, or was over a limit."""
        return self.late(replies.latency) | replies.failed


@dataclass(frozen=True)
class TokenTarget(Target):
    """A share of a language model's requests must succeed within a TTFT and a TPOT.

    Its `percentile` is only the nearest for which bursts are counted, and its `limit_s` is how long
    a request may wait to begin. Neither is a limit on the whole latency.
    """

    ttft_s: float | None
    tpot_s: float | None
    attainment: float

    @classmethod
    def of(
        cls, ttft_s: float | None, tpot_s: float | None, attainment: float = USUAL_ATTAINMENT
    ) -> TokenTarget:
        """Return the target with these limits, of which one may be None."""
        nearest = min(PERCENTILES, key=lambda percentile: abs(percentile - 100 * attainment))
        return cls(nearest, ttft_s or 1.0, ttft_s, tpot_s, attainment)

    def __str__(self) -> str:
        limits = (f"{name.upper()} {limit * 1e3:g} ms" for name, limit in self.limits_s.items())
        return f"{100 * self.attainment:g}% within {' and '.join(limits)}"

    @property
    def allowed(self) -> float:
        return 1 - self.attainment

    @property
    def after_a_rate(self) -> str:
        return f"with {self}"

    def options(self) -> dict[str, str]:
        options = {name: _typed(limit_s) for name, limit_s in self.limits_s.items()}
        if self.attainment != USUAL_ATTAINMENT:
            options["attainment"] = f"{100 * self.attainment:g}%"
        return options

    def over(self, replies: Judged) -> dict[str, NDArray[np.bool_]]:
        """Return, for `ttft` and for `tpot`, whether each request succeeded but was over it."""
        assert replies.token_times
        return {
            name: (replies.token_times[name] > limit * 1e9) & ~replies.failed
            for name, limit in self.limits_s.items()
        }

    def missed(self, replies: Judged) -> NDArray[np.bool_]:
        missed = replies.failed
        for is_over in self.over(replies).values():
            missed = missed | is_over
        return missed

    @property
    def limits_s(self) -> dict[str, float]:
        """The limits that it has, of `ttft` and `tpot`."""
        limits = {"ttft": self.ttft_s, "tpot": self.tpot_s}
        return {name: limit for name, limit in limits.items() if limit}


def _typed(limit_s: float) -> str:
    return f"{limit_s * 1e3:.10g}ms"


def targets_in(settings: Mapping[str, Any]) -> list[Target]:
    """Return the targets among some settings: a language model's, then the highest percentile."""
    attainment = settings.get("attainment") or USUAL_ATTAINMENT
    pairs = product(settings.get("ttft") or [None], settings.get("tpot") or [None])
    targets: list[Target] = [TokenTarget.of(*pair, attainment) for pair in pairs if any(pair)]
    return targets + [
        Target(percentile, limit_s)
        for percentile in reversed(PERCENTILES)
        for limit_s in settings.get(f"p{percentile}") or []
    ]
