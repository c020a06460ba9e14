"""Charts of latency against the rate of arrivals."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from percore import text
from percore.capacity.answers import Answer, best_capacities
from percore.capacity.sentences import is_outdated, is_set_aside, limit_in_words
from percore.reports.charts.shapes import Plot, Point, Series, Whisker
from percore.reports.charts.totals import MOST_IN_DETAIL, ranked
from percore.results import models
from percore.results.models import Case

_LEFT_OUT = {
    "real load, set aside as disturbed": is_set_aside,
    "real load, before the host slowed": is_outdated,
}
_WHY_THEY_DIFFER = (
    "A line is a long simulation from the measured times of calls, and a dot is real load. A dot "
    "often lies under its line, because a short load seldom meets the rare long queue."
)
_FROM_A_CLIENT = "A dot is real load, as the client saw it. A server's queue is not simulated."


def latency_against_rate(cases: Sequence[Case]) -> list[Plot]:
    """Plot latency against the rate of arrivals, for each percentile with a target or else p99."""
    limits: dict[int, set[float]] = {}
    for case in cases:
        for capacity in case.capacity:
            if capacity.percentile and capacity.limit_ms:
                limits.setdefault(capacity.percentile, set()).add(capacity.limit_ms)
    with_curves = [case for case in ranked(cases) if any(point.latency_ms for point in case.curve)]
    answers = best_capacities(cases)
    answering = [case for case, capacity in answers if capacity.rate]
    with_curves.sort(key=lambda case: (case in answering, _highest_capacity(case)), reverse=True)
    if not (shown := with_curves[:MOST_IN_DETAIL]):
        return []
    return [
        _curves(shown, answers, percentile, limits.get(percentile, set()))
        for percentile in limits or [99]
    ]


def _highest_capacity(case: Case) -> float:
    return max((capacity.rate or 0 for capacity in case.capacity), default=0)


def _curves(cases: list[Case], answers: list[Answer], percentile: int, limits: set[float]) -> Plot:
    series = []
    lowest_simulated: list[float] = []
    all_measured: list[float] = []
    for colour, case in enumerate(cases):
        valid = list(filter(_is_valid, case.curve))
        simulated = _latencies((point for point in valid if not point.measured), percentile)
        sound = [point for point in valid if not _fails_too_many(point, percentile)]
        measured = _latencies((point for point in sound if point.measured), percentile)
        whiskers = _whiskers(case, percentile)
        whose = f"{case.label}, " if cases[1:] else ""
        series.append(Series(f"{whose}simulated", [simulated], colour))
        series.append(Series(f"{whose}real load", [measured], colour, "dots", whiskers=whiskers))
        failing = _latencies((point for point in valid if point not in sound), percentile)
        name = f"{whose}too many failures; only successes are shown"
        series.append(Series(name, [failing], None, "dots"))
        lowest_simulated += [latency for _, latency in simulated[:1]]
        all_measured += [latency for _, latency in measured]
    highest_rate = max(point.rate for case in cases for point in case.curve if point.latency_ms)
    series += [
        Series(f"target {limit:g} ms", [[(0, limit), (highest_rate, limit)]], None, "dashed")
        for limit in limits
    ]
    for name, is_left_out in _LEFT_OUT.items():
        left_out = (point for case in cases for point in case.curve if is_left_out(point))
        series.append(Series(name, [_latencies(left_out, percentile)], None, "dots"))
    series += _answer_marks(cases, answers, percentile)
    # Latency grows without bound near the peak, which would make the targets too low to see.
    y_limit = max([2 * max([*limits, *lowest_simulated]), *all_measured]) if limits else math.inf
    above = [1.05 * limit for limit in limits]  # A target on the top edge would be hard to see.
    models = text.listed(list(text.short_names(case.model for case in cases).values()))
    title = f"p{percentile} against the rate of arrivals, {models}"
    title += "" if cases[1:] else f", {cases[0].label}"
    note = _WHY_THEY_DIFFER if all_measured else "The lines are simulated from measured calls."
    if all(point.measured for case in cases for point in case.curve):
        note = _FROM_A_CLIENT
    if any(curve.whiskers for curve in series):
        note += " Whiskers are 95% intervals, and reach the top where the load gave no upper bound."
    overloads = {point.rate for case in cases for point in case.curve if point.overloaded}
    if rates := [text.number(rate, 3) for rate in sorted(overloads)]:
        note += (
            f" Real load overloaded it at {text.listed(rates)}/s, which leaves no latency to plot."
        )
    x_label, y_label = f"{cases[0].unit} offered", f"p{percentile} ms"
    return Plot(title, x_label, y_label, series, note, extra_y=above, y_limit=y_limit)


def _answer_marks(cases: list[Case], answers: list[Answer], percentile: int) -> list[Series]:
    """Return a line up to each target, at each rate that the report gives as an answer."""
    series = []
    for case, best in answers:
        if case in cases and best.percentile == percentile and best.rate and best.limit_ms:
            basis = "proven" if best.confirmed else "predicted"
            mark = f"{text.number(best.rate, 3)}/s {basis}"
            line = [(best.rate, best.limit_ms), (best.rate, 0.0)]
            series.append(
                Series(f"the answer: {mark}", [line], cases.index(case), "dashed", [mark])
            )
            if best.predicted_low and best.predicted_high:
                span = [(best.predicted_low, best.limit_ms), (best.predicted_high, best.limit_ms)]
                name = f"the limit, {limit_in_words(best)}"
                series.append(Series(name, [span], cases.index(case)))
    return series


def _fails_too_many(point: models.Point, percentile: int) -> bool:
    """Return whether a percentile of all of a point's requests would fall on a failure."""
    return 100 * sum(point.failures.values()) > (100 - percentile) * point.requests


def _is_valid(point: models.Point) -> bool:
    return not (is_set_aside(point) or is_outdated(point))


def _whiskers(case: Case, percentile: int) -> list[Whisker]:
    """Return each measured latency's interval, capped at any target that its rate passed."""
    capacities = [capacity for capacity in case.capacity if capacity.percentile == percentile]
    limits = {capacity.target: capacity.limit_ms for capacity in capacities}
    whiskers = []
    for point in case.curve:
        latency = getattr(point.latency_ms, f"p{percentile}", None)
        if latency and percentile in point.latency_intervals_ms and _is_valid(point):
            low, high = point.latency_intervals_ms[percentile]
            met = [ms for target, ms in limits.items() if point.outcomes.get(target) == "passed"]
            highs = [max(latency, end) for end in (high, *met) if end]
            whiskers.append((point.rate, low, min(highs, default=None)))
    return whiskers


def _latencies(points: Iterable[models.Point], percentile: int) -> list[Point]:
    return [
        (point.rate, latency)
        for point in points
        if (latency := getattr(point.latency_ms, f"p{percentile}", None))
    ]
