"""What a capacity says besides, under a language model's target: its limits, and which binds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from percore.analysis.latency import pooled
from percore.capacity.replies import Replies
from percore.capacity.server_steps import ServerStep
from percore.capacity.steps import Step
from percore.results.models import Capacity
from percore.targets import TokenTarget

_ENOUGH_MISSES = 5
_NEAR_THE_PEAK = 0.85
# With fewer requests running, TPOT's tail is in rare crowds, of which a brief load sees too few.
_LARGE_BATCH = 32
_NEAR = 0.3  # A rate counts a quarter if the log of its TPOT is this far from that of the limit.


def described(
    capacity: Capacity,
    target: TokenTarget,
    steps: Sequence[Step],
    alone: Replies | None,
    peak: float,
) -> Capacity:
    """Return a capacity with the fields of a token target, in place of a percentile's."""
    fields: dict[str, object] = dict.fromkeys(("percentile", "limit_ms", "floor_ms"))
    for name, limit_s in (("ttft", target.ttft_s), ("tpot", target.tpot_s)):
        fields[f"{name}_ms"] = limit_s and round(limit_s * 1e3, 6)
        if alone and not alone.failed.all():
            fields[f"lone_{name}_ms"] = (
                float(np.median(alone.token_times[name][~alone.failed])) / 1e6
            )
    binds = _binds(target, steps, capacity.limit_rate)
    if not binds and any(step.rate > _NEAR_THE_PEAK * peak for step in steps):
        binds = "peak"
    return capacity.model_copy(update={**fields, "attainment": target.attainment, "binds": binds})


def tpot_limit(target: TokenTarget, steps: Sequence[ServerStep], alone: Replies) -> float:
    """Return the rate at which TPOT reaches its limit, or 0 unless load has shown that it binds.

    In a large batch, all requests have about the same TPOT, so counts of late ones jump from none
    to all, and say little of where. But 1/TPOT falls about linearly with the rate.
    """
    steps = [step for step in steps if step.tpot.samples and not step.overloaded]
    missed = sum((Counter(step.missed[target]) for step in steps), Counter[str]())
    others = missed["ttft"] + sum(sum(step.failures.values()) for step in steps)
    if not target.tpot_s or missed["tpot"] <= others:
        return 0.0
    running = (
        step.rate * step.spreads[0].mean() / 1e9 for step in steps if step.missed[target]["tpot"]
    )
    if min(running) < _LARGE_BATCH:
        return 0.0
    return rate_at_tpot(target.tpot_s, steps, alone, target.percent_good)


def rate_at_tpot(
    limit_s: float, steps: Sequence[ServerStep], alone: Replies, percent: float = 50
) -> float:
    """Return the rate at which a percentile of TPOT reaches a limit, or 0 if that is unknown."""
    steps = [step for step in steps if step.tpot.samples and not step.overloaded]
    if not steps or alone.failed.all():
        return 0.0
    rates = np.array(sorted({step.rate for step in steps}))
    by_rate = [pooled(step.tpot for step in steps if step.rate == rate) for rate in rates]
    # These are the limit over the TPOT: of a lone request, and at each rate.
    at_rest = limit_s * 1e9 / max(1, alone.token_times["tpot"][~alone.failed].min())
    spare = limit_s * 1e9 / np.array([max(1, tpot.percentile(percent)) for tpot in by_rate])
    weights = np.array([tpot.samples for tpot in by_rate]) / (1 + (np.log(spare) / _NEAR) ** 2) ** 2
    fall = float(np.average((at_rest - spare) / rates, weights=weights * rates**2))
    return float(at_rest - 1) / fall if fall > 0 and at_rest > 1 else 0.0


def _binds(target: TokenTarget, steps: Sequence[Step], limit: float) -> str | None:
    """Return the commonest cause of a miss at the rates that are nearest to the limit.

    Far above it, every queue grows, and TTFT would always seem to bind.
    """
    causes = Counter[str]()
    for step in sorted(steps, key=lambda step: (step.overloaded, abs(step.rate - limit))):
        causes.update(step.missed[target], failures=sum(step.failures.values()))
        if causes.total() >= _ENOUGH_MISSES:
            break
    return causes.most_common(1)[0][0] if causes.total() else None
