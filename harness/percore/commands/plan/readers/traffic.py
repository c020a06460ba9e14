"""Demand over time, as rates at even steps. What could mean two things is refused."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from percore import text
from percore.commands.plan.readers.log_rates import burst_rates, is_all_clumps, mean_rates
from percore.commands.plan.readers.series import Samples, TrafficSeries, of_export, of_table
from percore.errors import UsageError, unknown
from percore.readers import ambiguity, tables, timestamps, typed_text, units
from percore.readers.ambiguity import Ambiguous, Flags
from percore.readers.columns import DECIMAL_MARK, MARKS, Numbers, key, words
from percore.readers.timestamps import DATE_ORDER, DAY_S, Grid
from percore.readers.units import COUNT, COUNTER, RATE, REQUESTS, Unit

UNIT, COLUMN, SUM, GAPS = (f"--traffic-{name}" for name in ("unit", "column", "sum", "gaps"))
BURSTS = "--traffic-bursts"
SERVE, AVERAGE = BURST_MEANINGS = ("serve", "average")
# In a gap there were no requests, or nothing is known, or the sample before it still held.
ZERO, SKIP, HOLD = GAP_MEANINGS = ("zero", "skip", "hold")
WEEK_S = 7 * DAY_S
_UNITS = [{UNIT: kind} for kind in (*units.RATES, COUNT, COUNTER)]
_PERIODS = [{UNIT: COUNT}, {UNIT: "per-5min", GAPS: ZERO}, {UNIT: "per-minute", GAPS: ZERO}]
_LEAST_TYPED_STEP_S = 900  # Times of day that are closer than this come from a tool.
# A longer average can miss the top of a smooth daily wave by more than the usual headroom.
_LONGEST_STEP_S = 4 * 3600
_LEAST_BURST = 1.05  # A peak or a mean that bursts raise by less than this is left as it is.


@dataclass(frozen=True)
class Traffic:
    """Requests a second, each for one step. They repeat after the last."""

    rates: Numbers
    step_s: float
    reading: str = ""  # This says how the file was read. A flat rate has no file.
    bursts: Numbers | None = None  # These higher rates serve each step's worst burst in time.

    @property
    def needed(self) -> Numbers:
        """The rate that a fleet must be able to take in each step."""
        return self.rates if self.bursts is None else self.bursts


def read(path: str, told: Flags | None = None, latency_s: float | None = None) -> Traffic:
    """Read a file of traffic. The flags in `told` say what the file itself does not.

    With a limit on latency, a log gives the rates that serve its bursts within that time.
    """
    content = typed_text.read(path)
    exported = of_export(content, path)
    samples = cache(lambda *told: exported or of_table(tables.read(content, path), *told))

    def of_flags(flags: Flags) -> Traffic:
        sampled = samples(flags[DATE_ORDER], MARKS.get(flags[DECIMAL_MARK]))
        return _traffic(sampled, flags, path, latency_s)

    def outcome(traffic: Traffic) -> str:
        peak, mean = (text.number(rate, 3) for rate in (traffic.needed.max(), traffic.rates.mean()))
        return f"peak {peak}/s, mean {mean}/s"

    flags = dict.fromkeys([UNIT, COLUMN, SUM, GAPS, BURSTS, DATE_ORDER, DECIMAL_MARK])
    return ambiguity.settle(of_flags, flags | dict(told or {}), outcome, content)


def _traffic(samples: Samples, flags: Flags, path: str, latency_s: float | None) -> Traffic:
    is_log = samples.is_log and not flags[UNIT] and not flags[COLUMN]
    if len(samples.row_times) and (is_log or flags[UNIT] == REQUESTS):
        return _of_requests(samples.row_times, flags, path, latency_s)
    if samples.is_log is None and not flags[UNIT]:
        cause = "may have a row for each period, or one for each request, or several for each"
        raise Ambiguous(f"{path} {cause}", [{UNIT: REQUESTS}, *_UNITS])
    chosen = _chosen(samples, flags, path)
    their_units = [_unit(series, bool(samples.cycle_s), flags, path) for series in chosen]
    moments = np.concatenate([series.moments for series in chosen])
    told_s = their_units[0].period_s if chosen[0].from_cloudwatch and flags[GAPS] == ZERO else 0
    grid = timestamps.grid(moments, path, samples.cycle_s, chosen[0].step_s or told_s // 60 * 60)
    # CloudWatch omits empty periods, so a job every five minutes looks like a five-minute period.
    if chosen[0].from_cloudwatch and grid.step_s > 60 and not (chosen[0].step_s or flags[UNIT]):
        raise Ambiguous(f"{path} does not state the period that you exported it with", _PERIODS)
    if grid.step_s > _LONGEST_STEP_S and not _is_a_schedule(samples, chosen, their_units[0], flags):
        raise UsageError(
            f"{path} has one sample every {text.duration(grid.step_s)}, which hides the day's "
            "peak; export it by the hour or the minute. If each value is the highest rate until "
            f"the next, add {GAPS} {HOLD}"
        )
    places = (np.searchsorted(grid.moments, np.sort(series.moments)) for series in chosen)
    if chosen[1:] and not any(1 in np.diff(indices) for indices in places):
        raise UsageError(f"{path} has series with different times; export their sum")
    gaps = flags[GAPS] or (HOLD if _is_typed_day(samples, chosen, grid, their_units[0]) else None)
    parts = [_rates(grid, *pair, gaps == HOLD) for pair in zip(chosen, their_units, strict=True)]
    is_unknown = np.isnan(parts).all(axis=0) if flags[GAPS] else np.isnan(parts).any(axis=0)
    if flags[GAPS] == SKIP:  # A gap in one series must not hide the others' samples.
        parts = [np.nan_to_num(part, nan=np.ma.masked_invalid(part).mean()) for part in parts]
    elif flags[GAPS] == HOLD:
        steps = np.arange(len(parts[0]))
        parts = [part[np.maximum.accumulate(steps * ~np.isnan(part))] for part in parts]
    omits_zeros = chosen[0].from_cloudwatch and their_units[0].kind == COUNT and not gaps
    rates = np.where(is_unknown & (not omits_zeros), np.nan, np.nansum(parts, axis=0))
    names = text.listed([repr(series.name) for series in chosen])
    unused = [repr(series.name) for series in samples.series if series not in chosen]
    if unused and not key(flags[COLUMN] or ""):
        names += f" (and not {text.listed(unused, last='or')})"
    what = f"{'the sum of ' if chosen[1:] else ''}{names} in {path}" if chosen[0].name else path
    is_held = grid.lengths.max() > 1 and (gaps == HOLD or their_units[0].kind == COUNTER)
    often = "each lasting until the next" if is_held else f"every {text.duration(grid.step_s)}"
    often += " (CloudWatch omits those of 0)" if omits_zeros and is_unknown.any() else ""
    reading = f"Read {what} as {their_units[0]}: {len(grid.moments):,} samples, {often}"
    if omits_zeros and 0.99 <= len(rates) * grid.step_s / DAY_S <= 1:
        gaps = ZERO  # It also omits the last few periods of the day.
    return _over_whole_days(Traffic(rates, grid.step_s, reading), moments.min(), gaps, path)


def _of_requests(moments: Numbers, flags: Flags, path: str, latency_s: float | None) -> Traffic:
    """Count the rows of a log in each minute, or in shorter steps if it is only a few minutes."""
    step_s = min(60, math.ceil(latency_s or 1))  # A queue evens out anything within the limit.
    if np.ptp(moments) >= 600 or timestamps.resolution_s(moments) == 60:
        step_s = 60
    if np.ptp(moments) / step_s > timestamps.MOST_STEPS:
        raise UsageError(f"{path} spans {text.duration(np.ptp(moments))}; remove its stray times")
    rows, step = text.counted(len(moments), "request"), text.duration(step_s)
    reading = f"Read {path} as a row for each request: {rows}, counted every {step}"
    means, bursts = mean_rates(moments, step_s), None
    if latency_s and flags[BURSTS] != AVERAGE:
        bursts = np.maximum(means, burst_rates(moments, step_s, latency_s))
        if max(bursts.max() / means.max(), bursts.mean() / means.mean()) < _LEAST_BURST:
            bursts = None
        elif not flags[BURSTS] and is_all_clumps(moments):
            raise Ambiguous(
                f"{path} has its requests in clumps, with none between. They may have come "
                "so (serve), or only have been logged so (average)",
                [{BURSTS: meaning} for meaning in BURST_MEANINGS],
            )

    def over_days(rates: Numbers) -> Traffic:
        return _over_whole_days(Traffic(rates, step_s, reading), moments.min(), flags[GAPS], path)

    return replace(over_days(means), bursts=None if bursts is None else over_days(bursts).rates)


def _chosen(samples: Samples, flags: Flags, path: str) -> list[TrafficSeries]:
    """Return the series to add up: those that the user names, or else that may be requests."""
    if not (every := list(samples.series)):
        raise Ambiguous(f"{path} has no rates or counts, or over 1,000 series", [{UNIT: REQUESTS}])
    titles = {series: f"{series.heading} {series.cell_unit}" for series in every}
    chosen = [series for series in every if not units.is_other_measure(titles[series])] or every
    if wanted := key(flags[COLUMN] or ""):
        chosen = [series for series in every if wanted == key(series.name)]
        chosen = chosen or [series for series in every if wanted in key(series.name)]
        if not chosen:
            raise unknown(COLUMN, flags[COLUMN], [series.name for series in every])
    names = text.listed([repr(series.name) for series in chosen])
    headings = list(dict.fromkeys(series.heading for series in chosen))
    if chosen[1:] and not flags[SUM]:
        choices: list[Flags] = [{SUM: True}, *([{UNIT: REQUESTS}] if "#2" in names else [])]
        if 1 < len(headings) < len(chosen):
            choices += [{COLUMN: heading, SUM: True} for heading in headings]
        chosen.sort(key=lambda series: not units.stated(series.heading))
        likeliest = [series.name for series in chosen[:3]]
        choices += [{COLUMN: name} for name in likeliest if key(name) not in ("", wanted)]
        raise Ambiguous(f"{path} has the series {names}", choices)
    has_a_total = any(words(series.name) in ("total", "all", "sum") for series in chosen)
    if chosen[1:] and (has_a_total or len({not units.stated(name) for name in headings}) > 1):
        raise UsageError(f"{path}: {names} are not parts of one whole; choose with {COLUMN}")
    return chosen


def _unit(series: TrafficSeries, is_typed: bool, flags: Flags, path: str) -> Unit:
    """Return the unit that the user gives, or else the only one that the file states."""
    if (told := flags[UNIT]) and series.from_cloudwatch and (cause := _no_count(series)):
        raise UsageError(f"{path}: {cause}")  # Its flag gives the period, and settles no more.
    if told == RATE:
        mentioned = map(units.rate_in, (series.heading, series.cell_unit, *series.context))
        return next(filter(None, mentioned), Unit(RATE))
    unit = units.parse(told) if told and told != REQUESTS else _stated_unit(series, is_typed)
    if isinstance(unit, str):
        raise Ambiguous(f"{path}: {unit}", _UNITS)
    if unit.kind == COUNTER:
        # After a real restart, the total is small, and its next change is too.
        gains = np.nan_to_num(np.diff(series.values, prepend=np.nan))
        small = 10 * np.median(gains[gains > 0]) if (gains > 0).any() else 0
        changes, after = np.flatnonzero(gains), series.values.copy()
        after[changes[:-1]] = np.maximum(after[changes[:-1]], np.abs(gains[changes[1:]]))
        cause = "is a fall but no restart, as after a failed scrape or a change of the clocks"
        series.column.refuse((gains < 0) & (after > small), f"{cause}; export the sum of the rates")
        # Large gains that come at even spaces, with flat samples between them, are the scrapes.
        spaces = np.diff(changes)[np.minimum(gains[changes[1:]], gains[changes[:-1]]) >= 20]
        has_pauses = (spaces > 1).sum() > max(5, len(changes) / 20)
        if has_pauses and np.ptp(np.percentile(spaces, [5, 95])) <= 1 and flags[GAPS] != ZERO:
            cause = "rises only every few samples, as if it is scraped less often"
            advice = f"export it at that step, or if requests come in such bursts, add {GAPS} zero"
            raise UsageError(f"{path} has a counter that {cause}; {advice}")
    return unit


def _stated_unit(series: TrafficSeries, is_typed: bool) -> Unit | str:
    """Return the unit that a file leaves in no doubt, or else the cause of the doubt."""
    name = repr(series.name) if series.name else "the series"
    phrases = list(filter(None, [series.cell_unit, *series.context]))
    if is_typed and not series.heading and not phrases:
        return Unit(RATE)
    for objection in filter(None, map(units.objection, [series.heading, *phrases])):
        return objection
    stated, named = units.stated(series.heading), set(filter(None, map(units.rate_in, phrases)))
    is_bare_rate = words(series.heading).endswith("rate") and not units.rate_in(series.heading)
    unclear = [p for p in phrases if not units.rate_in(p) and units.stated(p) != stated]
    if stated and unclear and not named and (is_bare_rate or stated.kind == COUNT):
        return f"{name} does not state its period, and {unclear[0][:60]!r} may qualify it"
    if stated and not (named and is_bare_rate):
        named.add(stated)
    is_contradicted = units.rate_in(series.heading) not in (None, *named)
    has_unknown_cell_unit = series.cell_unit and not units.stated(series.cell_unit)
    if len(named) != 1 or is_contradicted or has_unknown_cell_unit:
        return f"{name} does not state {'one' if named else 'its'} unit"
    unit = named.pop()
    rises = units.may_be_counter(series.values, {COUNTER: 0, COUNT: 2, RATE: 100}[unit.kind])
    rises &= unit.kind != RATE or not (np.diff(series.values) < 0).any()  # A sawtooth is a rate.
    if rises != (unit.kind == COUNTER):
        return f"{name} {'only rises, like' if rises else 'often falls, unlike'} a running total"
    return (_no_count(series) or unit) if unit.kind == COUNT else unit


def _no_count(series: TrafficSeries) -> str | None:
    if "Sum" not in series.heading and np.nanmax(series.values) <= 1:
        return f"{series.name!r} is never over 1, like an average; {units.NEEDS_SUM}"
    return units.objection(series.heading)


def _is_a_schedule(samples: Samples, chosen: list[TrafficSeries], unit: Unit, flags: Flags) -> bool:
    """Return whether each value is stated to hold for its whole step, and is not an average."""
    is_of_peaks = all({"peak", "max"} & set(words(series.heading).split()) for series in chosen)
    is_held = bool(samples.cycle_s) or flags[GAPS] == HOLD or is_of_peaks
    return samples.has_ranges or (is_held and unit.kind == RATE)


def _is_typed_day(samples: Samples, chosen: list[TrafficSeries], grid: Grid, unit: Unit) -> bool:
    """Return whether the times are those of a typed day, in which each value lasts to the next."""
    if not samples.cycle_s or any(np.isnan(series.values).any() for series in chosen):
        return False
    # In a table of every hour, a row that is not there may be an hour without traffic.
    is_regular = (grid.lengths == 1).sum() >= max(3, len(grid.lengths) / 2)
    is_typed = np.median(grid.lengths) * grid.step_s >= _LEAST_TYPED_STEP_S and not is_regular
    return samples.has_ranges or bool(is_typed and unit.kind == RATE)


def _over_whole_days(traffic: Traffic, start_s: float, gaps: str | None, path: str) -> Traffic:
    """Return the traffic with its gaps as the user or its source means them."""
    rates, step_s = traffic.rates, traffic.step_s
    days = _completed(rates, step_s, DAY_S)  # No hour may count more than another in the cost.
    whole = _completed(days, step_s, WEEK_S) if _lacks_weekend(days, step_s, start_s) else days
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
            [{GAPS: meaning} for meaning in GAP_MEANINGS if missing_s or meaning != HOLD],
        )
    treated = "taken as no requests" if gaps == ZERO else "taken to be like the rest"
    missing = f"gaps of {text.duration(missing_s)} in all, {treated}" if missing_s else "no gaps"
    reading = f"{traffic.reading}, over {span}, with {missing}."
    if len(whole) > 1.01 * len(rates):
        rest = treated if is_short else f"copied from the {period} before"
        reading += f" The rest of the last {period} is {rest}."
    known = np.nan_to_num(whole) if gaps == ZERO else whole[~np.isnan(whole)]
    return Traffic(known, step_s, reading)


def _rates(grid: Grid, series: TrafficSeries, unit: Unit, hold: bool) -> Numbers:
    """Return the requests a second in each step, with NaN where the file gives none."""
    placed = np.full(len(grid.moments), np.nan)
    np.fmax.at(placed, np.searchsorted(grid.moments, series.moments), series.values)
    if unit.kind == COUNTER:
        gains = np.where(np.diff(placed) < 0, placed[1:], np.diff(placed))  # It began again.
        return np.repeat(gains / np.diff(grid.moments), grid.lengths[: len(gains)])
    lengths = grid.lengths
    if len(lengths) < len(placed):  # The last sample has no next one.
        lengths = np.append(lengths, lengths[-1] if hold else 1)
    periods_s = grid.step_s * (lengths if hold else 1) if unit.kind == COUNT else unit.period_s
    held = np.repeat(placed / periods_s, lengths)
    is_sampled = np.isin(np.arange(len(held)), np.cumsum(lengths) - lengths)
    return np.where(hold | is_sampled, held, np.nan)


def _lacks_weekend(days: Numbers, step_s: float, start_s: float) -> bool:
    """Return whether some whole days are working weeks that stop before their last weekend."""
    lacking_s = -len(days) * step_s % WEEK_S
    since_sunday_s = (start_s + 4 * DAY_S) % WEEK_S  # 1970 began on a Thursday.
    return 0 < lacking_s <= 2 * DAY_S and since_sunday_s < 2 * DAY_S and step_s <= DAY_S


def _completed(rates: Numbers, step_s: float, period_s: int) -> Numbers:
    """Complete the last day or week from the one before it, or with NaN if it is the only one."""
    steps = max(1, round(period_s / step_s))
    if period_s == DAY_S and len(rates) % steps == 1 < len(rates):  # It ends at its starting time.
        return np.append(np.fmax(rates[0], rates[-1]), rates[1:-1])
    earlier = rates[-steps:] if len(rates) > steps else np.full(steps, np.nan)
    return np.append(rates, earlier[: -len(rates) % steps])
