"""Demand over time, as rates at even steps. What could mean two things is refused."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from percore import text
from percore.commands.plan.readers import series
from percore.commands.plan.readers.series import Samples, TrafficSeries
from percore.errors import UsageError, unknown
from percore.readers import ambiguity, tables, timeline, typed_text, units
from percore.readers.ambiguity import Ambiguous, Flags
from percore.readers.columns import DECIMAL_MARK, MARKS, Numbers, key, words
from percore.readers.timeline import HOLD, WEEK_S, ZERO, Grid
from percore.readers.timestamps import DATE_ORDER, DAY_S
from percore.readers.units import COUNT, COUNTER, RATE, REQUESTS, Unit

UNIT, COLUMN, SUM, GAPS = (f"--traffic-{name}" for name in ("unit", "column", "sum", "gaps"))
_UNITS = [{UNIT: kind} for kind in (*units.RATES, COUNT, COUNTER)]
_PERIODS = [{UNIT: kind} for kind in ("per-minute", "per-5min", COUNT)]
_LEAST_TYPED_STEP_S = 900  # Times of day that are closer than this come from a tool.


@dataclass(frozen=True)
class Traffic:
    """Requests a second, each for one step."""

    rates: Numbers
    step_s: float
    reading: str  # This says how the file was read.


def read(path: str, told: Flags | None = None) -> Traffic:
    """Read a file of traffic. The flags in `told` say what the file itself does not."""
    content = typed_text.read(path)
    exported = series.of_export(content, path)
    samples = cache(lambda *told: exported or series.of_table(tables.read(content, path), *told))

    def of_flags(flags: Flags) -> Traffic:
        return _traffic(samples(flags[DATE_ORDER], MARKS.get(flags[DECIMAL_MARK])), flags, path)

    def outcome(traffic: Traffic) -> str:
        peak, mean = (text.number(rate, 3) for rate in (traffic.rates.max(), traffic.rates.mean()))
        return f"peak {peak}/s, mean {mean}/s"

    given = dict.fromkeys([UNIT, COLUMN, SUM, GAPS, DATE_ORDER, DECIMAL_MARK]) | dict(told or {})
    return ambiguity.settle(of_flags, given, outcome, content)


def _traffic(samples: Samples, flags: Flags, path: str) -> Traffic:
    is_log = samples.is_log and not flags[UNIT] and not flags[COLUMN]
    if samples.row_times is not None and (is_log or flags[UNIT] == REQUESTS):
        return _of_requests(samples.row_times, flags[GAPS], path)
    if samples.is_log is None and not flags[UNIT]:
        cause = "may have a row for each period, or one for each request, or several for each"
        raise Ambiguous(f"{path} {cause}", [{UNIT: REQUESTS}, *_UNITS])
    chosen, unused = _chosen(samples.series, flags, path)
    their_units = [_unit(one, bool(samples.cycle), flags[UNIT], path) for one in chosen]
    moments = np.concatenate([one.moments for one in chosen])
    cycle_s = samples.cycle.length_s if samples.cycle else None
    grid = timeline.grid(moments, path, cycle_s, chosen[0].step_s)
    places = (np.searchsorted(grid.moments, np.sort(one.moments)) for one in chosen)
    if chosen[1:] and not any(1 in np.diff(indices) for indices in places):
        raise UsageError(f"{path} has series with different times; export their sum")
    gaps = flags[GAPS] or _meaning_of_gaps(samples, chosen, grid, their_units[0])
    pairs = zip(chosen, their_units, strict=True)
    each = [timeline.rates(grid, s.moments, s.values, unit, gaps == HOLD) for s, unit in pairs]
    is_unknown = np.isnan(each).all(axis=0) if gaps == ZERO else np.isnan(each).any(axis=0)
    omits_zeros = chosen[0].from_cloudwatch and their_units[0].kind == COUNT and not gaps
    is_sparse = grid.step_s > 60 and np.mean(grid.lengths == 1) < 0.5
    if omits_zeros and is_sparse and not chosen[0].step_s and not flags[UNIT]:
        raise Ambiguous(f"{path} has too many gaps to show the period of its counts", _PERIODS)
    rates = np.where(is_unknown & (not omits_zeros), np.nan, np.nansum(each, axis=0))
    names = ("the sum of " if chosen[1:] else "") + text.listed([repr(one.name) for one in chosen])
    names += f" (and not {text.listed(unused, last='or')})" if unused else ""
    what = f"{names} in {path}" if chosen[0].name else path
    is_held = grid.lengths.max() > 1 and (gaps == HOLD or their_units[0].kind == COUNTER)
    often = "each lasting until the next" if is_held else f"every {text.duration(grid.step_s)}"
    often += " (CloudWatch omits those of 0)" if omits_zeros and is_unknown.any() else ""
    reading = f"Read {what} as {their_units[0]}: {len(grid.moments):,} samples, {often}"
    if omits_zeros and 0.99 <= len(rates) * grid.step_s / DAY_S <= 1:
        gaps = ZERO  # It also omits the last few periods of the day.
    return _over_whole_days(Traffic(rates, grid.step_s, reading), moments.min(), gaps, path)


def _of_requests(moments: Numbers, gaps: str | None, path: str) -> Traffic:
    """Count the rows of a log in each minute, or in each second if it is only a few minutes."""
    step_s = 60 if np.ptp(moments) >= 600 or timeline.resolution_s(moments) == 60 else 1
    if np.ptp(moments) / step_s > timeline.MOST_STEPS:
        raise UsageError(f"{path} spans {text.duration(np.ptp(moments))}; remove its stray times")
    places = (moments // step_s - moments.min() // step_s).astype(np.int64)
    rows, step = text.counted(len(moments), "request"), text.duration(step_s)
    reading = f"Read {path} as a row for each request: {rows}, counted every {step}"
    counted = Traffic(np.bincount(places) / step_s, step_s, reading)
    return _over_whole_days(counted, moments.min(), gaps, path)


def _chosen(
    every: list[TrafficSeries], flags: Flags, path: str
) -> tuple[list[TrafficSeries], list[str]]:
    """Return the series to add up, and the names of those that their headings rule out."""
    if not every:
        raise Ambiguous(f"{path} has no rates or counts, or over 1,000 series", [{UNIT: REQUESTS}])
    unused = [one for one in every if units.is_other_measure(f"{one.heading} {one.cell_unit}")]
    unused = unused if len(unused) < len(every) else []
    chosen = [one for one in every if one not in unused]
    if wanted := key(flags[COLUMN] or ""):
        unused, chosen = [], [one for one in every if wanted == key(one.name)]
        chosen = chosen or [one for one in every if wanted in key(one.name)]
        if not chosen:
            raise unknown(COLUMN, flags[COLUMN], [one.name for one in every])
    names = text.listed([repr(one.name) for one in chosen])
    headings = list(dict.fromkeys(one.heading for one in chosen))
    if chosen[1:] and not flags[SUM]:
        choices: list[Flags] = [{SUM: True}, *([{UNIT: REQUESTS}] if "#2" in names else [])]
        if 1 < len(headings) < len(chosen):
            choices += [{COLUMN: heading, SUM: True} for heading in headings]
        chosen.sort(key=lambda one: not units.stated(one.heading))
        choices += [{COLUMN: one.name} for one in chosen[:3] if key(one.name) not in ("", wanted)]
        raise Ambiguous(f"{path} has the series {names}", choices)
    has_a_total = any(words(one.name) in ("total", "all", "sum") for one in chosen)
    if chosen[1:] and (has_a_total or len({not units.stated(name) for name in headings}) > 1):
        raise UsageError(f"{path}: {names} are not parts of one whole; choose with {COLUMN}")
    return chosen, [repr(one.name) for one in unused]


def _unit(one: TrafficSeries, is_typed: bool, told: str | None, path: str) -> Unit:
    """Return the unit that the user gives, or else the only one that the file states."""
    if told == RATE:
        mentioned = map(units.rate_in, (one.heading, one.cell_unit, *one.context))
        return next(filter(None, mentioned), Unit(RATE))
    unit = units.parse(told) if told and told != REQUESTS else _stated_unit(one, is_typed)
    if isinstance(unit, str):
        raise Ambiguous(f"{path}: {unit}", _UNITS)
    if unit.kind == COUNTER:
        # After a real restart, the total is small, and its next change is too.
        gains = np.nan_to_num(np.diff(one.values, prepend=np.nan))
        small = 10 * np.median(gains[gains > 0]) if (gains > 0).any() else 0
        changes, after = np.flatnonzero(gains), one.values.copy()
        after[changes[:-1]] = np.maximum(after[changes[:-1]], np.abs(gains[changes[1:]]))
        cause = "is a fall but no restart, as after a failed scrape or a change of the clocks"
        one.column.refuse((gains < 0) & (after > small), f"{cause}; export the sum of the rates")
        # Steady traffic does not stop for a few samples between two large gains, again and again.
        are_large = np.minimum(gains[changes[1:]], gains[changes[:-1]]) >= 20
        pauses = (are_large & (np.diff(changes) > 1) & (np.diff(changes) <= 20)).sum()
        if pauses > max(5, len(changes) / 20):
            cause = (
                "has a counter that rises only every few samples, as if it is scraped less often"
            )
            raise UsageError(f"{path} {cause}; export it at that step, or export its rate")
    return unit


def _stated_unit(one: TrafficSeries, is_typed: bool) -> Unit | str:
    """Return the unit that a file leaves in no doubt, or else the cause of the doubt."""
    name = repr(one.name) if one.name else "the series"
    phrases = list(filter(None, [one.cell_unit, *one.context]))
    if is_typed and not one.heading and not phrases:
        return Unit(RATE)
    for objection in filter(None, map(units.objection, [one.heading, *phrases])):
        return objection
    stated, said = units.stated(one.heading), set(filter(None, map(units.rate_in, phrases)))
    is_bare_rate = words(one.heading).endswith("rate") and not units.rate_in(one.heading)
    unclear = [p for p in phrases if not units.rate_in(p) and units.stated(p) != stated]
    if stated and unclear and not said and (is_bare_rate or stated.kind == COUNT):
        return f"{name} does not state its period, and {unclear[0][:60]!r} may qualify it"
    if stated and not (said and is_bare_rate):
        said.add(stated)
    is_contradicted = units.rate_in(one.heading) not in (None, *said)
    if len(said) != 1 or is_contradicted or (one.cell_unit and not units.stated(one.cell_unit)):
        return f"{name} does not state {'one' if said else 'its'} unit"
    unit = said.pop()
    rises = timeline.may_be_counter(one.values, {COUNTER: 0, COUNT: 2, RATE: 100}[unit.kind])
    rises &= unit.kind != RATE or not (np.diff(one.values) < 0).any()  # A sawtooth is a rate.
    if rises != (unit.kind == COUNTER):
        return f"{name} {'only rises, like' if rises else 'often falls, unlike'} a running total"
    if unit.kind == COUNT and "Sum" not in one.heading and np.nanmax(one.values) == 1:
        return f"{name} is never over 1, like an average; {units.NEEDS_SUM}"
    return unit


def _meaning_of_gaps(
    samples: Samples, chosen: list[TrafficSeries], grid: Grid, unit: Unit
) -> str | None:
    """Return HOLD if the times are those of a typed day, in which each value lasts."""
    if not samples.cycle or any(np.isnan(one.values).any() for one in chosen):
        return None
    # In a table of every hour, a row that is not there may be an hour without traffic.
    is_regular = (grid.lengths == 1).sum() >= max(3, len(grid.lengths) / 2)
    is_typed = np.median(grid.lengths) * grid.step_s >= _LEAST_TYPED_STEP_S and not is_regular
    return HOLD if samples.cycle.has_ranges or (is_typed and unit.kind == RATE) else None


def _over_whole_days(traffic: Traffic, start_s: float, gaps: str | None, path: str) -> Traffic:
    """Return the traffic with its gaps as the user or its source means them."""
    rates, step_s = traffic.rates, traffic.step_s
    days = timeline.whole_days(rates, step_s)
    whole = timeline.whole_weeks(days, step_s, start_s)
    span, missing_s = text.duration(len(rates) * step_s), np.isnan(rates).sum() * step_s
    is_short = len(rates) * step_s < 0.99 * DAY_S or len(days) < len(whole) <= WEEK_S / step_s
    period = "week" if len(whole) > len(days) else "day"
    if not (rates > 0).any() and (gaps or not missing_s):
        raise UsageError(f"{path} has no traffic {'outside its gaps' if missing_s else 'in it'}")
    if (missing_s or is_short) and not gaps:
        lack = f"lacks {text.duration(missing_s)} of its" if missing_s else "covers only"
        raise Ambiguous(
            f"{path} {lack} {span}{f', and not a whole {period}' if is_short else ''}. The missing "
            "time may have had no requests (zero), or be like the rest (skip)"
            f"{', or belong to the sample before (hold)' if missing_s else ''}",
            [{GAPS: meaning} for meaning in timeline.GAPS if missing_s or meaning != HOLD],
        )
    treated = "taken as no requests" if gaps == ZERO else "taken to be like the rest"
    said = f"gaps of {text.duration(missing_s)} in all, {treated}" if missing_s else "no gaps"
    reading = f"{traffic.reading}, over {span}, with {said}."
    if len(whole) > 1.01 * len(rates):
        rest = treated if is_short else f"copied from the {period} before"
        reading += f" The rest of the last {period} is {rest}."
    known = np.nan_to_num(whole) if gaps == ZERO else whole[~np.isnan(whole)]
    return Traffic(known, step_s, reading)
