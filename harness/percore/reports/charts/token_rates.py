"""The chart of a language model: an instance's tokens a second, against those of one user."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from percore import text
from percore.capacity.sentences import is_outdated, is_set_aside
from percore.instance_types.served import generates, tokens_per_request
from percore.reports.charts.shapes import Plot, Point, Series
from percore.reports.charts.totals import MOST_IN_DETAIL
from percore.reports.sections.setup import names
from percore.results.models import Case

_NOTE = (
    "Each curve is fitted to real load, from a lone request up to the peak. A user's speed is one "
    "over the median TPOT."
)
_OF_THE_LIMITS = "The dot on a curve is its limit, and higher is better."
_OF_THE_TPOT = (
    "A limit can lie well right of the TPOT line, because of TTFT or the slowest requests."
)
_LONE_REQUESTS = 3


def instance_against_user(cases: Sequence[Case], chosen: Case | None = None) -> list[Plot]:
    """Plot a curve for each set-up that generates tokens, with its limit and the target.

    The `chosen` case comes first, or else the one with the highest limit.
    """
    ranked = sorted(filter(generates, cases), key=_rank, reverse=True)
    ranked.sort(key=lambda case: case is not chosen)
    shown = [case for case in ranked if not case.error and _curve(case)][:MOST_IN_DETAIL]
    if not shown:
        return []
    series = [
        part
        for colour, (case, name) in enumerate(zip(shown, names(shown), strict=True))
        for part in _series(case, name, colour)
    ]
    targets_ms = {c.tpot_ms for case in shown for c in case.capacity if c.tpot_ms}
    corner = [(1e3 / tpot_ms, 0.0) for tpot_ms in targets_ms]
    highest = Plot("", "", "", [*series, Series("", [corner])]).axes[1].ticks[-1]
    for tpot_ms in targets_ms:
        line = [(1e3 / tpot_ms, 0), (1e3 / tpot_ms, highest)]
        name = f"TPOT {tpot_ms:g} ms: {text.number(1e3 / tpot_ms, 3)} tokens/s for each user"
        series.append(Series(name, [line], None, "dashed"))
    note = [_NOTE]
    for capacity in shown[0].capacity[:1]:
        note.append(f"The target is {capacity.target}. {_OF_THE_LIMITS}")
        note += [_OF_THE_TPOT] if capacity.tpot_ms else []
    if len(ranked) > len(shown) == MOST_IN_DETAIL:
        note.append(f"These are the best {len(shown)} of {len(ranked)} set-ups.")
    title = f"Throughput against each user's speed, {text.model_title(shown[0].model)}"
    axes = "output tokens/s for one user", "output tokens/s for the instance"
    return [Plot(title, *axes, series, " ".join(note))]


def _rank(case: Case) -> tuple[bool, float]:
    limit = next((capacity.limit_rate for capacity in case.capacity), 0)
    return bool(limit) and case.is_reported, limit


def _series(case: Case, name: str, colour: int) -> list[Series]:
    """Return a case's curve. Under a target, it has a dot at its limit, and is dashed beyond."""
    curve = _curve(case)
    if not case.capacity:
        return [Series(name, [curve], colour, "both")]
    level = (case.capacity[0].predicted or 0) * (tokens_per_request(case)[1] or 0)
    if not level:
        return [Series(name, [curve], colour, "dashed")]
    speeds, levels = np.transpose(curve)
    limit = float(np.interp(level, levels, speeds)), level
    return [
        Series(name, [[*(point for point in curve if point[1] < level), limit]], colour),
        Series("", [[limit, *(point for point in curve if point[1] > level)]], colour, "dashed"),
        Series("", [[limit]], colour, "both", [text.number(level, 3)]),
    ]


def _curve(case: Case) -> list[Point]:
    """Return a user's speed at each of a case's loads, fitted so that it never rises with them.

    A brief window holds more or fewer requests by chance, so the tokens follow from its rate.
    """
    from scipy.optimize import isotonic_regression

    loads = [
        (load.rate * (1 - sum(load.failures.values()) / load.requests), load.tokens)
        for load in case.curve
        if load.requests and not (load.overloaded or is_set_aside(load) or is_outdated(load))
    ]
    loads += [(case.throughput.mean, case.tokens)] if case.throughput else []
    length = tokens_per_request(case)[1] or 0
    measured = [
        (rate * length, 1e3 / tokens.tpot_ms.p50, tokens.tpot_ms.samples or 1)
        for rate, tokens in loads
        if rate and tokens and tokens.tpot_ms and tokens.tpot_ms.p50
    ]
    if lone_ms := case.effective.get("lone_tpot_ms"):
        measured.append((0, 1e3 / lone_ms, _LONE_REQUESTS))
    if not measured:
        return []
    levels, speeds, requests = zip(*sorted(measured), strict=True)
    fitted = isotonic_regression(speeds, weights=requests, increasing=False).x
    return list(zip(fitted.tolist(), levels, strict=True))
