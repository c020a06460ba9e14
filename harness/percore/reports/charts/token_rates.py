"""The chart of a language model: an instance's tokens a second, against those of one user."""

from __future__ import annotations

from collections.abc import Sequence

from percore import text
from percore.capacity.sentences import is_outdated, is_set_aside
from percore.instance_types.served import generates, tokens_per_request
from percore.instance_types.strictness import target_of
from percore.reports.charts.shapes import Plot, Point, Series
from percore.reports.charts.totals import MOST_IN_DETAIL
from percore.reports.sections import run
from percore.results.models import Case
from percore.results.tokens import Tokens

_NOTE = (
    "Each dot is real load: one user alone, one rate of arrivals, or the peak. A user's speed is "
    "one over the median TPOT, so a dot to the right of the line can still miss the target, by "
    "its TTFT or by its slowest requests."
)


def instance_against_user(cases: Sequence[Case], chosen: Case | None = None) -> list[Plot]:
    """Plot a curve for each set-up that generates tokens, with the target and one limit.

    That limit is the `chosen` case's, or else the highest.
    """
    ranked = sorted(filter(generates, cases), key=_rank, reverse=True)
    ranked.sort(key=lambda case: case is not chosen)
    shown = [case for case in ranked if not case.error and _points(case)][:MOST_IN_DETAIL]
    if not shown:
        return []
    series = []
    for colour, case in enumerate(shown):
        # Brief loads scatter, so the line joins only the dots that no higher one is faster than.
        dots = _points(case)
        line = [dot for n, dot in enumerate(dots) if all(x <= dot[0] for x, _ in dots[n:])]
        series.append(Series(case.label, [line], colour, "both"))
        if others := [dot for dot in dots if dot not in line]:
            series.append(Series("", [others], colour, "dots"))
    missed = [point for case in shown for point in _under_load(case, only_missed=True)]
    series.append(Series("too many requests missed the target", [missed], None, "dots"))
    points = [point for case in shown for point in _points(case)]
    widest, highest = (1.05 * max(axis) for axis in zip(*points, strict=True))
    best = next((capacity for capacity in shown[0].capacity if capacity.predicted), None)
    if best and best.predicted and (length := tokens_per_request(shown[0])[1]):
        level = best.predicted * length
        name = f"the limit of {shown[0].label}, {text.number(level, 3)} tokens/s"
        series.append(Series(name, [[(0, level), (widest, level)]], 0, "dashed"))
    for tpot_ms in {c.tpot_ms for case in shown for c in case.capacity if c.tpot_ms}:
        line = [(1e3 / tpot_ms, 0), (1e3 / tpot_ms, highest)]
        series.append(Series(f"the target, a TPOT of {tpot_ms:g} ms", [line], None, "dashed"))
    note = [_NOTE, *([f"The limit is for {best.target}."] if best else [])]
    if len(ranked) > len(shown) == MOST_IN_DETAIL:
        note.append(f"These are the best {len(shown)} of {len(ranked)} set-ups.")
    note += [key.text for key in run.layout_key(shown)]
    title = f"Tokens for the instance and for one user, {text.without_folders(shown[0].model)}"
    axes = "output tokens/s for one user", "output tokens/s for the instance"
    return [Plot(title, *axes, series, " ".join(note))]


def _rank(case: Case) -> tuple[bool, float]:
    limit = next((capacity.limit_rate for capacity in case.capacity), 0)
    return bool(limit) and case.is_reported, limit


def _points(case: Case) -> list[Point]:
    """Return a case's figures for one user alone, under each load that it held, and at its peak."""
    peak = case.throughput.mean if case.throughput else None
    points = _under_load(case) + _point(case, case.tokens, peak)
    if tpot_ms := case.effective.get("lone_tpot_ms"):
        length = tokens_per_request(case)[1] or 0
        points.append((1e3 / tpot_ms, 1e3 * length / case.effective["lone_request_ms"]))
    return sorted(points, key=lambda point: point[1])


def _under_load(case: Case, only_missed: bool = False) -> list[Point]:
    """Return a point for each rate that a case kept up with, or each at which it also missed.

    A brief window holds more or fewer requests by chance, so the tokens follow from its rate.
    """
    points, targets = [], list(filter(None, map(target_of, case.capacity[:1])))
    for load in case.curve:
        is_valid = load.requests and not (
            load.overloaded or is_set_aside(load) or is_outdated(load)
        )
        is_missed = any(load.late.get(str(t), 0) > t.allowed * load.requests for t in targets)
        if is_valid and (is_missed or not only_missed):
            succeeding = 1 - sum(load.failures.values()) / load.requests
            points += _point(case, load.tokens, load.rate * succeeding)
    return points


def _point(case: Case, tokens: Tokens | None, rate: float | None) -> list[Point]:
    if not (rate and tokens and tokens.tpot_ms and tokens.tpot_ms.p50):
        return []
    return [(1e3 / tokens.tpot_ms.p50, rate * (tokens_per_request(case)[1] or 0))]
