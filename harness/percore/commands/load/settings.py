"""The settings of `percore load`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from percore.errors import UsageError
from percore.settings import values
from percore.settings.table import Effect, Settings, setting
from percore.settings.values import commas, whole

PERCENTILES = (50, 90, 95, 99)
PATTERNS = ("poisson", "constant")


def _arrivals(value: Any) -> str:
    return values.name(value) if values.path(value).lower() in PATTERNS else values.path(value)


def wait(value: Any) -> float:
    """Parse a time that may be zero."""
    return 0.0 if values.name(value) in ("0", "0.0", "0s", "0ms") else values.latency(value)


def _target(percentile: int) -> Any:
    help = f"Find the highest rate at which {percentile}% of items are done within this."
    return setting(commas(values.latency), [], "TIME,..", help, Effect.NONE)


# fmt: off
@dataclass(frozen=True)
class TargetSettings(Settings):
    """The settings of a run, with latency targets and the pattern of arrivals."""

    p99: list[float] = _target(99)
    p95: list[float] = _target(95)
    p90: list[float] = _target(90)
    p50: list[float] = _target(50)
    arrivals: str = setting(
        _arrivals, "poisson", "poisson|constant|FILE",
        "How items arrive. A file has a timestamp on each line. Default: poisson.", Effect.WORK,
        with_paths=lambda value, moved: value if value in PATTERNS else moved(value))
    solo: bool = setting(values.switch, False, "", "Also time workers alone.", Effect.NONE)
# fmt: on

    @property
    def targets(self) -> list[tuple[int, float]]:
        """Each percentile, with its limit in seconds."""
        return [
            (percentile, limit)
            for percentile in reversed(PERCENTILES)
            for limit in getattr(self, f"p{percentile}")
        ]


# fmt: off
@dataclass(frozen=True)
class LoadSettings(TargetSettings):
    """The settings of `percore load`."""

    kind: ClassVar[str] = "load"

    rate: list[float] = setting(
        commas(values.rate), [], "N,..", "Offer these items per second, in place of a search.",
        Effect.NONE)
    max_wait: float = setting(
        wait, 0.0, "TIME", "How long an item waits for its batch to fill. Default: 0.")
    trials: int | None = setting(
        whole(1, 100_000), None, "N", "Rounds that measure the service times. Default: 3.",
        Effect.NONE)
# fmt: on

    @property
    def serves_arrivals(self) -> bool:
        return True

    def default_timing(self, accelerated: bool) -> tuple[float, float]:
        usual_s, _ = super().default_timing(accelerated)
        return max(0.2, min(usual_s, self.budget / 30)), 0.0  # Most of it is for the open loop.

    def filled(self) -> Settings:
        if not self.targets and not self.rate and self.arrivals in PATTERNS:
            raise UsageError("give a target, as in --p99 200ms; or rates, as in --rate 10,20")
        trials = self.trials or (1 if self.quick else 3)
        return replace(super().filled(), trials=trials, keep_samples=True)
