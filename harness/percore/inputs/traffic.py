"""Demand over time, as rates at even steps. What could mean two things is refused."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from percore import text
from percore.errors import UsageError, unknown
from percore.inputs import ambiguity, series, tables, timeline, typed_text, units
from percore.inputs.ambiguity import Ambiguous, Flags
from percore.inputs.columns import Numbers, key, words
from percore.inputs.series import Samples, Series
from percore.inputs.timeline import HOLD, ZERO, Grid
from percore.inputs.timestamps import DATE_ORDER, DAY_S
from percore.inputs.units import COUNT, COUNTER, RATE, REQUESTS, Unit

UNIT, COLUMN, SUM, GAPS = (f"--traffic-{name}" for name in ("unit", "column", "sum", "gaps"))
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
    samples = cache(lambda order: exported or series.of_table(tables.read(content, path), order))

    def of_flags(flags: Flags) -> Traffic:
        return _traffic(samples(flags[DATE_ORDER]), flags, path)

    def outcome(traffic: Traffic) -> str:
        peak, mean = (text.number(rate, 3) for rate in (traffic.rates.max(), traffic.rates.mean()))
        return f"peak {peak}/s, mean {mean}/s"

    given = dict.fromkeys([UNIT, COLUMN, SUM, GAPS, DATE_ORDER]) | dict(told or {})
    return ambiguity.settle(of_flags, given, outcome, content)


def _traffic(samples: Samples, flags: Flags, path: str) -> Traffic:
    is_log = samples.is_log and not flags[UNIT] and not flags[COLUMN]
    if samples.row_times is not None and (is_log or flags[UNIT] == REQUESTS):
        return _of_requests(samples.row_times, flags[GAPS], path)
    if samples.is_log is None and not flags[UNIT]:
        choices = [{UNIT: kind} for kind in (REQUESTS, *units.RATES, COUNT, COUNTER)]
        raise Ambiguous(f"{path} may have a row for each request, or for each period", choices)
    chosen, unused = _chosen(samples.series, flags, path)
    their_units = [_unit(one, bool(samples.cycle), flags[UNIT], path) for one in chosen]
    moments = np.concatenate([one.moments for one in chosen])
    grid = timeline.grid(moments, path, samples.cycle.length_s if samples.cycle else None)
    places = (np.searchsorted(grid.moments, np.sort(one.moments)) for one in chosen)
    if chosen[1:] and not any(1 in np.diff(indices) for indices in places):
        raise UsageError(f"{path} has series with different times; export their sum")
    gaps = flags[GAPS] or _meaning_of_gaps(samples, chosen, grid, their_units[0])
    pairs = zip(chosen, their_units, strict=True)
    each = [timeline.rates(grid, s.moments, s.values, unit, gaps == HOLD) for s, unit in pairs]
    is_unknown = np.isnan(each).all(axis=0) if gaps == ZERO else np.isnan(each).any(axis=0)
    rates = np.where(is_unknown, np.nan, np.nansum(each, axis=0))
    names = ("the sum of " if chosen[1:] else "") + text.listed([repr(one.name) for one in chosen])
    names += f" (and not {text.listed(unused, last='or')})" if unused else ""
    what = f"{names} in {path}" if chosen[0].name else path
    is_held = grid.lengths.max() > 1 and (gaps == HOLD or their_units[0].kind == COUNTER)
    often = "each lasting until the next" if is_held else f"every {text.duration(grid.step_s)}"
    reading = f"Read {what} as {their_units[0]}: {len(grid.moments):,} samples, {often}"
    return _over_whole_days(Traffic(rates, grid.step_s, reading), gaps, path)


def _of_requests(moments: Numbers, gaps: str | None, path: str) -> Traffic:
    """Count the rows of a log in each minute, or in each second if it is only a few minutes."""
    step_s = 60 if np.ptp(moments) >= 600 or timeline.resolution_s(moments) == 60 else 1
    if np.ptp(moments) / step_s > timeline.MOST_STEPS:
        raise UsageError(f"{path} spans {text.duration(np.ptp(moments))}; remove its stray times")
    places = (moments // step_s - moments.min() // step_s).astype(np.int64)
    rows, step = text.counted(len(moments), "request"), text.duration(step_s)
    reading = f"Read {path} as a row for each request: {rows}, counted every {step}"
    return _over_whole_days(Traffic(np.bincount(places) / step_s, step_s, reading), gaps, path)


def _chosen(every: list[Series], flags: Flags, path: str) -> tuple[list[Series], list[str]]:
    """Return the series to add up, and the names of those that their headings rule out."""
    if not every:
        raise Ambiguous(f"{path} has no column of rates or counts, or over a thousand series")
    unused = [one for one in every if units.is_other_measure(one.heading)]
    chosen = [one for one in every if one not in unused] or every[:1]
    if wanted := key(flags[COLUMN] or ""):
        unused, chosen = [], [one for one in every if wanted == key(one.name)]
        chosen = chosen or [one for one in every if wanted in key(one.name)]
        if not chosen:
            raise unknown(COLUMN, flags[COLUMN], [one.name for one in every])
    names = text.listed([repr(one.name) for one in chosen])
    headings = list(dict.fromkeys(one.heading for one in chosen))
    if chosen[1:] and not flags[SUM]:
        choices: list[Flags] = [{SUM: True}]
        if 1 < len(headings) < len(chosen):
            choices += [{COLUMN: heading, SUM: True} for heading in headings]
        chosen.sort(key=lambda one: not units.stated(one.heading))
        choices += [{COLUMN: one.name} for one in chosen[:3] if key(one.name) not in ("", wanted)]
        raise Ambiguous(f"{path} has the series {names}", choices)
    has_a_total = any(words(one.name) in ("total", "all", "sum") for one in chosen)
    if chosen[1:] and (has_a_total or len({not units.stated(name) for name in headings}) > 1):
        raise UsageError(f"{path}: {names} are not parts of one whole; choose with {COLUMN}")
    return chosen, [repr(one.name) for one in unused]


def _unit(one: Series, is_typed: bool, told: str | None, path: str) -> Unit:
    """Return the unit that the user gives, or else the only one that the file states."""
    said = {unit for unit in map(units.rate_in, (one.cell_unit, *one.context)) if unit}
    name = repr(one.name) if one.name else "the series"
    if told == RATE:
        return units.rate_in(one.heading) or next(iter(said), Unit(RATE))
    stated = units.stated(one.heading)
    is_counter = stated == Unit(COUNTER) and units.may_be_counter(one.values, least_rises=5)
    if told == COUNTER or (is_counter and not told):
        gains = np.diff(one.values, prepend=np.nan)
        most_after_a_start = 10 * np.median(gains[gains > 0]) if (gains > 0).any() else 0
        cause = "is a fall, but not to zero, as in a sum of counters; export the sum of their rates"
        one.column.refuse((gains < 0) & (one.values > most_after_a_start), cause)
        return Unit(COUNTER)
    if told and told != REQUESTS:
        return units.parse(told)
    if objection := units.objection(f"{one.heading} {one.cell_unit}", one.context):
        raise Ambiguous(f"{path}: {name} {objection}")
    if is_typed and not (one.heading or one.cell_unit or any(one.context)):
        return Unit(RATE)
    if stated and not (said and words(one.heading).endswith("rate")):  # `rate` has no period.
        said.add(stated)
    rises = units.may_be_counter(one.values)
    if len(said) == 1 and (not one.cell_unit or units.stated(one.cell_unit)):
        unit = said.pop()
        if unit.kind == RATE or (unit.kind == COUNT and not rises):
            return unit
    kinds = [*([COUNTER] if rises else []), *units.RATES, COUNT]
    cause = "only rises, so it could be a running total" if rises else "does not state its unit"
    raise Ambiguous(f"{path}: {name} {cause}", [{UNIT: kind} for kind in kinds])


def _meaning_of_gaps(samples: Samples, chosen: list[Series], grid: Grid, unit: Unit) -> str | None:
    """Return what the source of a file means by leaving out a time, if that is known."""
    if chosen[0].from_cloudwatch and unit.kind == COUNT:
        # Its file does not show how many empty periods it left out at its ends.
        days = (np.ptp(grid.moments) + grid.step_s) / DAY_S
        return ZERO if round(days) and abs(days - round(days)) < 0.01 * days else None
    if not samples.cycle or any(np.isnan(one.values).any() for one in chosen):
        return None
    # In a table of every hour, a row that is not there may be an hour without traffic.
    is_regular = (grid.lengths == 1).sum() >= max(3, len(grid.lengths) / 2)
    is_typed = np.median(grid.lengths) * grid.step_s >= _LEAST_TYPED_STEP_S and not is_regular
    return HOLD if samples.cycle.has_ranges or (is_typed and unit.kind == RATE) else None


def _over_whole_days(traffic: Traffic, gaps: str | None, path: str) -> Traffic:
    """Return the traffic with its gaps as the user or its source means them."""
    rates, step_s = traffic.rates, traffic.step_s
    if not (rates > 0).any():
        raise UsageError(f"{path} has no traffic in it")
    span, missing_s = text.duration(len(rates) * step_s), np.isnan(rates).sum() * step_s
    is_short = len(rates) * step_s < 0.99 * DAY_S
    if (missing_s or is_short) and not gaps:
        lack = f"lacks {text.duration(missing_s)} of its" if missing_s else "covers only"
        raise Ambiguous(
            f"{path} {lack} {span}. The missing time may have had no requests (zero), or be like "
            f"the rest (skip){', or belong to the sample before (hold)' if missing_s else ''}",
            [{GAPS: meaning} for meaning in timeline.GAPS if missing_s or meaning != HOLD],
        )
    treated = "taken as no requests" if gaps == ZERO else "left out"
    said = f"gaps of {text.duration(missing_s)} in all, {treated}" if missing_s else "no gaps"
    reading = f"{traffic.reading}, over {span}, with {said}."
    whole = timeline.whole_days(rates, step_s)
    if is_short:
        reading += f" The rest of the day is {treated if gaps == ZERO else 'taken to be alike'}."
    elif len(whole) > 1.01 * len(rates):
        reading += " Its last day is completed from the day before."
    known = np.nan_to_num(whole) if gaps == ZERO else whole[~np.isnan(whole)]
    return Traffic(known, step_s, reading)
