"""One sentence that says how a model's cases came out."""

from __future__ import annotations

import math

from percore import text
from percore.reports.sections import together
from percore.results.models import Case, Estimate


def verdict(cases: list[Case], margin: float) -> str:
    """Say which case leads and whether that is decided, and how many failed."""
    ranked = sorted((case for case in cases if case.relative), key=lambda case: -_relative(case))
    failed = sum(case.status == "failed" for case in cases)
    if not ranked:
        return "No case of this model could be measured." if failed else "Nothing was measured."
    aside = f" ({text.counted(failed, 'other case')} failed)" if failed else ""
    return _standings(ranked[0], ranked[1:], margin) + aside + "." + together.limit(ranked[0])


def _standings(leader: Case, others: list[Case], margin: float) -> str:
    assert leader.throughput
    rate = f"{text.number(leader.throughput.mean)} {leader.unit}"
    if not others:
        return f"{leader.label} gives {rate}"
    if leader.standing == "best":
        return (
            f"{leader.label} is best, at {rate}: {1 / _relative(others[0]):.2f}x {others[0].label}"
        )
    level = [leader, *(case for case in others if case.standing != "slower")]
    names = text.listed([case.label for case in level])
    if leader.standing == "tied":
        tied = f"{names} are tied within {margin * 100:g}%, at {rate}"
        return tied if leader.parts else f"{tied}; {_quickest(level)}"
    needs = [case.to_decide for case in level if case.to_decide]
    if not needs:
        return f"{leader.label} led, at {rate}, but one trial decides nothing; add --trials 5"
    need = max(needs, key=lambda need: need.rounds)
    slower = [case for case in others if case.standing == "slower"]
    either = text.listed([case.label for case in level], last="or")
    return (
        f"{either}; {what_is_known(level, slower)}. The first is ahead, at {rate}, but that is "
        f"undecided: deciding would take about {text.duration(need.seconds)} "
        f"(--trials {need.rounds})"
    ) + ("" if leader.parts else f". For latency, {_quickest(level)}")


def what_is_known(level: list[Case], slower: list[Case]) -> str:
    """Say how far apart the contenders can be, and how far ahead of the slower cases they are.

    `level` begins with the leader. Each bound is taken from the unfavourable end of the intervals.
    """
    lows, highs = zip(*map(_bounds, level), strict=True)
    apart = max(high / low for i, high in enumerate(highs) for j, low in enumerate(lows) if i != j)
    if apart < 2:
        known = f"they are within {math.ceil((apart - 1) * 100)}% of each other"
    else:
        known = "the trials were too noisy to say how close they are"
    lead = min(lows) / max((_bounds(case)[1] for case in slower), default=math.inf)
    if lead >= 1.01:
        each = "either" if len(level) == 2 else "each"
        rest = "the others" if len(slower) > 1 else slower[0].label
        known += f", and {each} is at least {math.floor(lead * 100) / 100:g}x {rest}"
    return known


def _bounds(case: Case) -> tuple[float, float]:
    relative = case.relative or Estimate(mean=1)
    return relative.low or 1e-9, relative.high or math.inf


def _quickest(cases: list[Case]) -> str:
    timed = sorted(
        (case.latency_ms.p50, case.label)
        for case in cases
        if case.latency_ms and case.latency_ms.p50
    )
    if len(timed) < 2:
        return "their latencies are unknown"
    (best, name), (second, _) = timed[:2]
    if second < 1.02 * best:  # The histogram's buckets are 1% wide.
        level = text.listed([label for own, label in timed if own < 1.02 * best])
        return f"{level} share the lowest latency (p50 {text.number(best, 3)} ms)"
    return (
        f"{name} has the lower latency "
        f"(p50 {text.number(best, 3)} ms against {text.number(second, 3)} ms)"
    )


def _relative(case: Case) -> float:
    return case.relative.mean if case.relative else 0.0
