"""The settings of `percore load`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from percore.errors import UsageError, unknown
from percore.settings import values
from percore.settings.policy import Policy
from percore.settings.table import GENERATING, Effect, Settings, redefined, setting
from percore.settings.values import commas, one_of
from percore.targets import USUAL_ATTAINMENT, Target, targets_in

PATTERNS = ("poisson", "constant")
SHARED, PER_WORKER = "shared", "per-worker"
NEEDS_SIDE_BY_SIDE = (
    "percore starts all of a request's parts at once, so its latency is too short if one model "
    "needs another's output. If none does, add --side-by-side; otherwise measure a server: or a "
    "call: that runs them in turn"
)


def queue(value: Any) -> str:
    """Parse one entry of `--queue`."""
    name = values.name(value).replace("_", "-").replace(" ", "-")
    if name not in (SHARED, PER_WORKER):
        raise unknown("queue", name, [SHARED, PER_WORKER])
    return name


def _arrivals(value: Any) -> str:
    return values.name(value) if values.path(value).lower() in PATTERNS else values.path(value)


def wait(value: Any) -> float:
    """Parse a time that may be zero."""
    return 0.0 if values.name(value) in ("0", "0.0", "0s", "0ms") else values.latency(value)


def attainment_share(value: Any) -> float:
    if (share := round(values.share(least_percent=1)(value), 8)) < 0.5:
        raise UsageError(f"{value!r} is under 50%; give the share that must be good, as in 99%")
    return share


def _target(percentile: int) -> Any:
    help = f"Find the highest rate at which {percentile}% of requests finish within this."
    return setting(commas(values.latency), [], "TIME,..", help, Effect.NONE)


# fmt: off
@dataclass(frozen=True)
class TargetSettings(Settings):
    """The settings of a run, with latency targets and the pattern of arrivals."""

    p99: list[float] = _target(99)
    p95: list[float] = _target(95)
    p90: list[float] = _target(90)
    p50: list[float] = _target(50)
    ttft: list[float] = setting(
        commas(values.latency), [], "TIME,..",
        "With --api: a good request gets its first token within this.", Effect.NONE)
    tpot: list[float] = setting(
        commas(values.latency), [], "TIME,..",
        "With --api: a good request's later tokens take no longer than this, on average.",
        Effect.NONE)
    attainment: float = setting(
        attainment_share, USUAL_ATTAINMENT, "PERCENT",
        "Find the highest rate at which this share of requests is good. Default: 99%.", Effect.NONE)
    arrivals: str = setting(
        _arrivals, "poisson", "poisson|constant|FILE",
        "How items arrive. A file has the time of each request. Default: poisson.", Effect.WORK,
        with_paths=lambda value, moved: value if value in PATTERNS else moved(value))
    arrivals_unit: str | None = setting(
        one_of("requests", "count"), None, "requests|count",
        "Whether each row of that file is one request, or holds a count, if it does not say.",
        Effect.WORK)
    date_order: str | None = setting(
        one_of("dmy", "mdy", "ymd"), None, "dmy|mdy|ymd",
        "Whether the day or the month comes first in that file's dates.", Effect.WORK)
    solo: bool = redefined("solo", False, "Also time workers alone.")
# fmt: on

    @property
    def targets(self) -> list[Target]:
        """The targets: a language model's first, and then those with the highest percentile."""
        return targets_in(vars(self))

    def filled(self) -> Settings:
        if self.together and (self.targets or self.serves_arrivals) and not self.side_by_side:
            raise UsageError(NEEDS_SIDE_BY_SIDE)
        filled = super().filled()
        assert isinstance(filled, TargetSettings)
        return replace(filled, arrivals=self.trace) if self.trace else filled


# fmt: off
@dataclass(frozen=True)
class LoadSettings(TargetSettings):
    """The settings of `percore load`."""

    kind: ClassVar[str] = "load"
    policy: ClassVar[Policy] = Policy(serves=True, refuses_guesses=True, withholds_unsettled=True)

    rate: list[float] = setting(
        commas(values.rate), [], "N,..", "Offer these items per second, in place of a search.",
        Effect.NONE)
    max_wait: float = setting(
        wait, 0.0, "TIME", "How long an item waits for its batch to fill. Default: 0.")
    queue: list[str] = setting(
        commas(queue), [], "shared,per-worker",
        "One queue for the instance, or arrivals dealt in turn to a queue for each worker. "
        "Default: shared.", Effect.CASE)
    trials: int | None = redefined(
        "trials", None,
        "Rounds that measure the service times. Default: 3, or fewer if time is short.")
    # For calls of 40 ms, this proves 0.8 of the capacity of two workers under a p99 of 200 ms.
    budget: float = redefined(
        "budget", 180.0,
        "Time for measuring, compiling aside. Default: 3m; 10m for a server that generates.")
# fmt: on

    @classmethod
    def with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        # A language model's requests last seconds, so only finding its peak can take minutes.
        is_slow = cls.kind == "load" and given.get("api") in GENERATING
        return {"budget": 600.0, **given} if is_slow else given

    @property
    def serves_arrivals(self) -> bool:
        return True

    @property
    def has_load(self) -> bool:
        """Whether they say what load to offer."""
        return bool(self.targets or self.rate or self.trace) or self.arrivals not in PATTERNS

    @property
    def offers_rates(self) -> bool:
        """Whether given rates are offered, or a file at its own rate, in place of a search."""
        return bool(self.rate) or not self.targets

    def default_timing(self, accelerated: bool) -> tuple[float, float]:
        return super().default_timing(accelerated)[0], 0.0  # Service times need an unbroken window.

    def filled(self) -> Settings:
        if not self.has_load:
            target = "--ttft 2s --tpot 100ms" if self.generates else "--p99 200ms"
            raise UsageError(f"give a target, as in {target}; or rates, as in --rate 10,20")
        return replace(super().filled(), keep_samples=True)
