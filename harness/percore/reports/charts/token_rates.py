"""The chart of a language model: an instance's tokens a second, against those of one user."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter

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
    "Up and to the right is better. Each curve rises from a lone request on an idle instance, "
    "through the best of its real loads, to its peak. A user's speed is one over the median TPOT."
)
_OF_THE_TARGET = "so a load right of the TPOT line can still miss it, by its TTFT or its tail."


def instance_against_user(cases: Sequence[Case], chosen: Case | None = None) -> list[Plot]:
    """Plot a curve for each set-up that generates tokens, with the target and one limit.

    That limit is the `chosen` case's, or else the highest.
    """
    ranked = sorted(filter(generates, cases), key=_rank, reverse=True)
    ranked.sort(key=lambda case: case is not chosen)
    shown = [case for case in ranked if not case.error and any(_points(case))][:MOST_IN_DETAIL]
    if not shown:
        return []
    series, over = [], []
    for colour, case in enumerate(shown):
        within, beyond = _points(case)
        # Brief loads scatter, so the line has only the dots that no higher one is faster than.
        line = [dot for n, dot in enumerate(within) if all(x <= dot[0] for x, _ in within[n:])]
        line = [dot for dot in within if dot in line or not dot[1]]  # The lone request stays.
        series.append(Series("", [line[-1:] + beyond], colour, "dashed"))
        series.append(Series(case.label.removeprefix("server "), [line], colour, "both"))
        over += beyond
    series.append(Series("more load than that set-up's limit", [over], None, "dots"))
    targets_ms = {c.tpot_ms for case in shown for c in case.capacity if c.tpot_ms}
    corner = [(1e3 / tpot_ms, 0.0) for tpot_ms in targets_ms]
    widest, highest = (
        axis.ticks[-1] for axis in Plot("", "", "", [*series, Series("", [corner])]).axes
    )
    best = next((capacity for capacity in shown[0].capacity if capacity.predicted), None)
    if best and best.predicted and (length := tokens_per_request(shown[0])[1]):
        level = best.predicted * length
        name = f"the limit of {series[1].name}: {text.number(level, 3)} tokens/s"
        series.append(Series(name, [[(0, level), (widest, level)]], 0))
    for tpot_ms in targets_ms:
        line = [(1e3 / tpot_ms, 0), (1e3 / tpot_ms, highest)]
        name = f"TPOT {tpot_ms:g} ms: {text.number(1e3 / tpot_ms, 3)} tokens/s for each user"
        series.append(Series(name, [line], None, "dashed"))
    note = [_NOTE]
    for capacity in shown[0].capacity[:1]:
        ending = f", {_OF_THE_TARGET}" if capacity.tpot_ms else "."
        note.append(f"The target is {capacity.target}{ending}")
    if len(ranked) > len(shown) == MOST_IN_DETAIL:
        note.append(f"These are the best {len(shown)} of {len(ranked)} set-ups.")
    note += [key.text for key in run.layout_key(shown)]
    title = f"Throughput against each user's speed, {text.without_folders(shown[0].model)}"
    axes = "output tokens/s for one user", "output tokens/s for the instance"
    return [Plot(title, *axes, series, " ".join(note))]


def _rank(case: Case) -> tuple[bool, float]:
    limit = next((capacity.limit_rate for capacity in case.capacity), 0)
    return bool(limit) and case.is_reported, limit


def _points(case: Case) -> tuple[list[Point], list[Point]]:
    """Return a case's dots within its limit, and those beyond it, each from the lowest.

    A brief window holds more or fewer requests by chance, so the tokens follow from its rate.
    """
    within: list[Point] = []
    beyond: list[Point] = []
    if tpot_ms := case.effective.get("lone_tpot_ms"):
        within.append((1e3 / tpot_ms, 0))
    targets = list(filter(None, map(target_of, case.capacity[:1])))
    limit = next((capacity.predicted for capacity in case.capacity), None)
    for load in case.curve:
        if load.requests and not (load.overloaded or is_set_aside(load) or is_outdated(load)):
            is_missed = any(load.late.get(str(t), 0) > t.allowed * load.requests for t in targets)
            succeeding = 1 - sum(load.failures.values()) / load.requests
            side = beyond if (load.rate > limit if limit else is_missed) else within
            side += _point(case, load.tokens, load.rate * succeeding)
    side = beyond if targets else within
    side += _point(case, case.tokens, case.throughput.mean if case.throughput else None)
    return sorted(within, key=itemgetter(1)), sorted(beyond, key=itemgetter(1))


def _point(case: Case, tokens: Tokens | None, rate: float | None) -> list[Point]:
    if not (rate and tokens and tokens.tpot_ms and tokens.tpot_ms.p50):
        return []
    return [(1e3 / tokens.tpot_ms.p50, rate * (tokens_per_request(case)[1] or 0))]
