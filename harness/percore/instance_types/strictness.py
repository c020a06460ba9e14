"""Whether what was measured under one target answers a question about another."""

from __future__ import annotations

from percore.results.models import Capacity
from percore.targets import Target, TokenTarget


def target_of(capacity: Capacity) -> Target | None:
    """Return the target that a capacity is for, if its file says."""
    if capacity.attainment:
        ttft_s, tpot_s = (ms and ms / 1e3 for ms in (capacity.ttft_ms, capacity.tpot_ms))
        return TokenTarget.of(ttft_s, tpot_s, capacity.attainment)
    if capacity.percentile and capacity.limit_ms:
        return Target(capacity.percentile, capacity.limit_ms / 1e3)
    return None


def implies(met: Target | None, other: Target | None) -> bool:
    """Return whether load that meets one target must meet the other too."""
    if not (met and other) or round(met.allowed - other.allowed, 9) > 0:
        return False
    kept = _limits_ms(met)
    return all(name in kept and kept[name] <= ms for name, ms in _limits_ms(other).items())


def is_too_slow_alone(capacity: Capacity, target: Target | None = None) -> bool:
    """Return whether a capacity shows that its own target, or another, is missed with no queue."""
    target = target or target_of(capacity)
    if isinstance(target, TokenTarget):
        lone_ms = {"tpot": capacity.lone_tpot_ms}
        # A TTFT depends so much on the prompt that real load must have missed the target too.
        if not capacity.rate and implies(target, target_of(capacity)):
            lone_ms["ttft"] = capacity.lone_ttft_ms
        return any((lone_ms.get(name) or 0) > ms for name, ms in _limits_ms(target).items())
    if not target or (capacity.percentile or 100) > target.percentile:
        return False
    return (capacity.floor_ms or 0) > _limits_ms(target)["latency"]


def _limits_ms(target: Target) -> dict[str, float]:
    limits = target.limits_s if isinstance(target, TokenTarget) else {"latency": target.limit_s}
    return {name: round(limit_s * 1e3, 6) for name, limit_s in limits.items() if limit_s}
