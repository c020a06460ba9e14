"""The order in which a model's cases came out, and the sentences that say so."""

from __future__ import annotations

import math
from collections.abc import Iterable

from percore import text
from percore.analysis.servers import at_least, is_client_bound, may_overtake
from percore.reports.sections import together
from percore.reports.sections.setup import named
from percore.results.figures import Estimate
from percore.results.models import Case

# An interval that reaches further than this share from its figure is given in words.
ROUGH = 0.25


def fastest_first(cases: Iterable[Case]) -> list[Case]:
    """Return the cases by their throughput. Those that have none come last."""
    return sorted(cases, key=lambda case: -case.throughput.mean if case.throughput else 0)


def verdict(cases: list[Case], margin: float) -> str:
    """Say which case leads and whether that is decided, and how many failed."""
    ranked = sorted((case for case in cases if case.relative), key=lambda case: -_relative(case))
    failed = sum(case.status == "failed" for case in cases)
    if not ranked:
        return "No set-up of this model could be measured." if failed else "Nothing was measured."
    lines = [*_standings(ranked[0], ranked[1:], margin), together.limit(ranked[0])]
    if any(model.generative for model in ranked[0].models):
        lines.append(
            "An item is one forward pass of a model that generates tokens. No text was generated, "
            "so this is not a rate of requests. For that, see docs/language-models.md."
        )
    if failed:
        lines.append(f"{text.counted(failed, 'other set-up')} failed.")
    return "\n".join(filter(None, lines))


def _standings(leader: Case, others: list[Case], margin: float) -> list[str]:
    assert leader.throughput
    rate = f"{at_least(leader)}{text.number(leader.throughput.mean)} {leader.unit}"
    name, at = named(leader), "with" if at_least(leader) else "at"
    if is_client_bound(leader):
        spare = "" if leader.server == "url" else "leave it more CPUs with --cores, or "
        return [
            f"{name} gives {rate}, which is all that percore's client could send.",
            f"To find the peak, {spare}run percore on a larger machine.",
        ]
    if bound := [case.label for case in others if may_overtake(case, leader)]:
        return [
            f"{name} gives {rate}.",
            f"{text.listed(bound)} may be faster, since percore's client held it back.",
        ]
    if not others:
        return [f"{name} gives {rate}.", roughness(leader.throughput)]
    if leader.standing == "best":
        second = others[0]
        assert second.throughput
        gain, baseline = 1 / _relative(second), second.throughput.mean
        how = pairing(gain, leader.throughput.mean, baseline)
        if (second.throughput.high or 0) > (leader.throughput.low or 0):
            how = ". The rates varied from round to round, so they are compared within each round"
        lead = f"It is {gain:.2f}x as fast as {second.label}{how}."
        return [f"{name} is best, {at} {rate}.", lead]
    contenders = [leader, *(case for case in others if case.standing != "slower")]
    # A server's latency at its peak grows with the requests that it is sent at a time.
    is_alike = len({(case.in_flight or 0) * len(case.workers) for case in contenders}) == 1
    latency = _lowest_latency(contenders) if is_alike and not leader.has_parts else ""
    if leader.standing == "tied":
        tied = text.listed([case.label for case in contenders[1:]], 3)
        return [
            f"{name} gives {rate}.",
            f"It is tied with {tied}, within {margin * 100:g}%.",
            latency,
        ]
    needs = [case.to_decide for case in contenders if case.to_decide]
    if not needs:
        return [f"{name} leads, {at} {rate}.", "One trial decides nothing; add --trials 5."]
    need = max(needs, key=lambda need: need.rounds)
    slower = [case for case in others if case.standing == "slower"]
    rivals = text.listed([case.label for case in contenders[1:]], last="or")
    if len(contenders) > 3:
        rivals = f"{len(contenders) - 1} other set-ups"
    known = gap_bounds(contenders, slower)
    effort = f"{text.duration(need.seconds)} (--trials {need.rounds})"
    return [
        f"{name} leads, {at} {rate}.",
        f"But {rivals} may be as fast. Deciding would take about {effort}.",
        f"{known[0].upper()}{known[1:]}. {latency}".strip(),
    ]


def roughness(rate: Estimate) -> str:
    """Say that a rate is rough if its interval is wide, or return nothing."""
    is_rough = (rate.high or 0) > (1 + ROUGH) * rate.mean
    return "Its rate is rough, since the trials were noisy." if is_rough else ""


def comparison(gain: Estimate, other: str, basis: str = "") -> str:
    """Say how a set-up compares with another. The `basis` is a phrase such as `In simulation`."""
    low, high = gain.low, gain.high or math.inf
    claim = f"serves {gain.mean:.2f}x as much as"
    if low is not None and low <= 1 <= high:
        claim = "is not clearly faster than"
    elif low and low > 1 and high > 4 * low:
        claim = f"serves at least {math.floor(low * 100) / 100:.2f}x as much as"
    elif low and gain.high:
        claim = f"serves {gain.mean:.2f}x ({low:.2f} to {high:.2f}) as much as"
    return f"{f'{basis}, it' if basis else 'It'} {claim} {other}"


def pairing(ratio: float, value: float, baseline: float) -> str:
    """Return a remark to put after a ratio that is not the quotient of the two figures shown.

    Ratios are taken within rounds, and a case that fell behind has had fewer of those.
    """
    return "" if abs(ratio * baseline - value) < 0.01 * baseline else " when timed side by side"


def gap_bounds(contenders: list[Case], slower: list[Case]) -> str:
    """Say how far apart the contenders can be, and how far ahead of the slower cases they are.

    The leader is the first contender. Each bound uses the unfavourable end of the intervals.
    """
    lows, highs = zip(*map(_bounds, contenders), strict=True)
    apart = max(high / low for i, high in enumerate(highs) for j, low in enumerate(lows) if i != j)
    if apart < 1 + ROUGH:
        known = f"they are within {math.ceil((apart - 1) * 100)}% of each other"
    else:
        known = "the trials were too noisy to say how close they are"
    lead = min(lows) / max((_bounds(case)[1] for case in slower), default=math.inf)
    if lead >= 1.01:
        each = "either" if len(contenders) == 2 else "each"
        rest = "the others" if len(slower) > 1 else slower[0].label
        known += f", and {each} is at least {math.floor(lead * 100) / 100:g}x as fast as {rest}"
    return known


def _bounds(case: Case) -> tuple[float, float]:
    relative = case.relative or Estimate(mean=1)
    return relative.low or 1e-9, relative.high or math.inf


def _lowest_latency(cases: list[Case]) -> str:
    timed = sorted(
        (case.latency_ms.p50, case.label)
        for case in cases
        if case.latency_ms and case.latency_ms.p50
    )
    if len(timed) < 2 or timed[-1][0] < 1.02 * timed[0][0]:  # The histogram's buckets are 1% wide.
        return ""
    best, name = timed[0]
    return f"Of these, {name} has the shortest calls, at {text.number(best, 3)} ms."


def _relative(case: Case) -> float:
    return case.relative.mean if case.relative else 0.0
