"""Demand over time, as rates at even steps. What could mean two things is refused."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from percore import text
from percore.errors import UsageError
from percore.inputs import (
    tables,
    timestamps,
    traffic_clocks,
    traffic_files,
    traffic_units,
    typed_text,
)
from percore.inputs.traffic_clocks import DAY_S, Cycle
from percore.inputs.traffic_files import VALUE, Series
from percore.inputs.traffic_units import COUNT, COUNTER, Unit

Numbers = NDArray[np.float64]

_MISSING = ("", "-", "null", "nan", "n/a", "#n/a", "none", "undefined")
_SCALES = {"": 1, "k": 1e3, "m": 1e6, "mil": 1e6}
_LEAST_UNIX_TIME = 1e8
_SPREADSHEET_DAYS = (36_526, 73_051)  # They count from 1900, so these are 2000 and 2100.
_LEAST_TYPED_STEP_S = 900  # Times of day that are closer than this come from a tool.


@dataclass(frozen=True)
class Traffic:
    """Requests a second, each for one step. Any gaps in the file are left out."""

    rates: Numbers
    step_s: float
    reading: str  # This says how the file was read.


@dataclass(frozen=True)
class _Timing:
    """How long the samples of a file last, in seconds."""

    lengths: Numbers
    step_s: float  # It is the usual one of the lengths.
    span_s: float  # It includes any gaps.


def read(path: str, unit: str | None = None, column: str | None = None) -> Traffic:
    """Read a file of traffic. `unit` is one of `traffic_units.UNITS`, if the file does not say."""
    series = traffic_files.find(typed_text.read(path), path, column)
    values, cell_unit = _values(series, path)
    cycle = _cycle(series, path)
    moments = cycle.starts_s if cycle else _moments(series, path)
    order = np.argsort(moments, kind="stable")
    moments, values = _without_repeats(moments[order], values[order], path)
    timing = _timing(moments, cycle, path)
    heading = f"{cell_unit} {series.heading}"
    meaning = traffic_units.of(heading, series.title, values, path, unit, series.from_cloudwatch)
    is_even = np.ptp(timing.lengths) == 0
    if meaning.kind == COUNT and cycle and not (is_even or cycle.has_ranges):
        raise UsageError(
            f"{path} has counts at uneven times, so the time that each is for is in doubt; give "
            "every hour, with 0 for no traffic, or give ranges such as 09:00-17:00"
        )
    rates = _rates(values, moments, timing, meaning)
    is_known = ~np.isnan(rates)
    if not is_known.any() or not np.nanmax(rates):
        raise UsageError(f"{path} has no traffic in it")
    rates, lengths = rates[is_known], timing.lengths[is_known]
    what = f"{series.name!r} in {path}" if series.name else path
    reading = f"Read {what} as {meaning}: {_described(lengths, timing)}"
    if is_even:
        return Traffic(rates, timing.step_s, reading)
    whole_lengths = np.ceil(lengths).astype(int)
    step_s = math.gcd(*whole_lengths.tolist())
    return Traffic(np.repeat(rates, whole_lengths // step_s), step_s, reading)


def _timing(moments: Numbers, cycle: Cycle | None, path: str) -> _Timing:
    """Return how long each sample lasts: until the next if it was typed, or else for one step."""
    if cycle:
        until_next = np.diff(moments, append=moments[0] + cycle.length_s)
        if (step_s := float(np.median(until_next))) >= _LEAST_TYPED_STEP_S:
            return _Timing(until_next, step_s, cycle.length_s)
    if len(moments) < 2:
        raise UsageError(f"{path} has one sample; for a flat rate, give --target")
    steps = np.diff(moments)
    step_s = float(np.quantile(steps, 0.5, method="lower"))
    span_s = float(moments[-1] - moments[0] + step_s)
    if len(moments) * step_s > 1.1 * span_s:
        raise UsageError(f"{path} has samples at uneven steps; export it with one step")
    return _Timing(np.full(len(moments), step_s), step_s, span_s)


def _described(lengths: Numbers, timing: _Timing) -> str:
    """Say how many samples are known, how long they last, and what they leave out."""
    how_often = f"every {text.duration(lengths[0])}"
    if np.ptp(lengths):
        how_often = f"each holding until the next (for up to {text.duration(lengths.max())})"
    gaps, missing_s = "no gaps", timing.span_s - lengths.sum()
    if missing_s > lengths.min() / 2:
        gaps = f"gaps of {text.duration(missing_s)} in all, which are left out"
    samples, days = text.counted(len(lengths), "sample"), timing.span_s / DAY_S
    line = f"{samples}, {how_often}, over {text.duration(timing.span_s)}, with {gaps}."
    if days < 0.99:
        return f"{line} That is less than a day, and is taken to repeat."
    if abs(days - round(days)) > 0.05 * days:
        return f"{line} That is not whole days, so some hours of the day count more in the cost."
    return line


def _where(series: Series, index: int, path: str) -> str:
    return f"{path}, line {series.lines[index]}" if series.lines else path


def _values(series: Series, path: str) -> tuple[Numbers, str]:
    """Return the values, with NaN for a missing one, and any unit that their cells have."""
    cells, unit = series.values, ""
    _refuse_a_doubtful_mark(series, path)
    try:  # Most long files hold plain numbers, so be quick.
        if series.decimal_mark == "," and any("." in cell for cell in cells):
            raise ValueError
        values = np.array([float(cell or "nan") for cell in cells])
    except ValueError:
        matches = {cell: VALUE.fullmatch(cell) for cell in dict.fromkeys(cells)}
        shown = {tables.decimal_mark_shown(own["digits"]) for own in matches.values() if own}
        marks = shown - {None} or {series.decimal_mark}
        numbers = {}
        for cell, match in matches.items():
            numbers[cell] = _number(match, marks) if match else math.nan
            if math.isnan(numbers[cell]) and cell.casefold() not in _MISSING:
                where = _where(series, cells.index(cell), path)
                raise UsageError(
                    f"{where}: {cell[:40]!r} is not a rate; write it as 1250.5"
                ) from None
        units = {own["unit"].lower() for own in matches.values() if own and own["unit"]}
        if len(units) > 1:
            raise UsageError(f"{path} mixes the units {text.listed(sorted(units))}") from None
        values, unit = np.array([numbers[cell] for cell in cells]), "".join(units)
    for index in np.flatnonzero((values < 0) | (values > 1e15))[:1]:
        raise UsageError(
            f"{_where(series, index, path)}: {cells[index]} is not a number of requests"
        )
    return values, unit


def _refuse_a_doubtful_mark(series: Series, path: str) -> None:
    """Refuse 1,250 or 1.250 as a decimal, if only the habit of the separator would make it one."""
    if not series.may_group_thousands:
        return
    marked = [cell for cell in series.values if "," in cell or "." in cell]
    matches = filter(None, map(VALUE.fullmatch, marked))
    if any(match["scale"] or tables.decimal_mark_shown(match["digits"]) for match in matches):
        return
    if cell := next((own for own in marked if series.decimal_mark in own), None):
        grouped, decimal = (cell.replace(series.decimal_mark, mark) for mark in ("", "."))
        raise UsageError(
            f"{_where(series, series.values.index(cell), path)}: {cell[:40]!r} could be "
            f"{grouped[:40]} or {decimal[:40]}; write it with no mark, or with a fourth decimal"
        )


def _number(match: re.Match[str], marks: set[str | None]) -> float:
    """Return a cell's number, or NaN if the file's decimal `marks` leave it in doubt."""
    digits = match["digits"]
    mark = tables.decimal_mark_shown(digits) or (next(iter(marks)) if len(marks) == 1 else None)
    if mark is None and re.search("[.,]", digits):
        return math.nan
    whole, _, fraction = digits.partition(mark or ".")
    try:
        plain = float(re.sub("[.,' ]", "", whole) + (f".{fraction}" if fraction else ""))
    except ValueError:
        return math.nan
    return plain * _SCALES[match["scale"].lower()]


def _cycle(series: Series, path: str) -> Cycle | None:
    """Return the times as those of one day or week, unless they are something else."""
    cells = series.times or [str(hour) for hour in range(24)]
    are_numbers = cells[-1].isdecimal()
    if are_numbers and _time_unit_s(series) not in (None, 3600):
        return None
    return traffic_clocks.read(cells, path)


def _moments(series: Series, path: str) -> Numbers:
    """Return each sample's time in seconds."""
    cells = series.times
    try:
        if timestamps.is_day(cells[0]):
            cells = [f"{cell} 00:00" for cell in cells]
        moments = np.array(
            timestamps.seconds(cells, _time_unit_s(series) or 1, series.decimal_mark)
        )
    except timestamps.NotATimestamp as error:
        raise UsageError(
            f"{_where(series, error.index, path)}: {cells[error.index][:40]!r} is not a time; "
            "write it as 09:30 or 2026-01-31 09:30"
        ) from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    are_small_numbers = moments.max() < _LEAST_UNIX_TIME and ":" not in cells[0]
    if are_small_numbers and not _time_unit_s(series):
        return _from_spreadsheet_days(moments, series, path)
    return moments


def _from_spreadsheet_days(numbers: Numbers, series: Series, path: str) -> Numbers:
    """Return the seconds of a spreadsheet's dates, and refuse other numbers that have no unit."""
    are_dates = numbers.min() >= _SPREADSHEET_DAYS[0] and numbers.max() < _SPREADSHEET_DAYS[1]
    if not (are_dates and ((numbers % 1).any() or "date" in series.time_name.lower())):
        raise UsageError(
            f"{path} has times such as {series.times[-1][:40]!r}, with no unit; write them as "
            "09:30, or head them seconds, minutes, hours or days"
        )
    return np.round(numbers * DAY_S)


def _time_unit_s(series: Series) -> float | None:
    """Return the unit of times that are plain numbers, if their heading gives it."""
    units = {
        r"\bhours?\b": 3600,
        r"\bmin(ute)?s?\b": 60,
        r"\bdays?\b": DAY_S,
        r"\b(s|secs?|seconds?)\b": 1,
    }
    words = series.time_name.lower().replace("_", " ")
    return next((seconds for name, seconds in units.items() if re.search(name, words)), None)


def _without_repeats(moments: Numbers, values: Numbers, path: str) -> tuple[Numbers, Numbers]:
    """Keep the highest value of each time. Few may differ, as when the clocks go back."""
    firsts = np.flatnonzero(np.diff(moments, prepend=-math.inf))
    highest, lowest = np.fmax.reduceat(values, firsts), np.fmin.reduceat(values, firsts)
    if (highest > lowest).mean() > 0.01:
        raise UsageError(
            f"{path} has several values for one time; give one series, such as their sum, and "
            "give each time its date if they span more than a day"
        )
    return moments[firsts], highest


def _rates(values: Numbers, moments: Numbers, timing: _Timing, unit: Unit) -> Numbers:
    """Return the requests a second, with NaN where they are not known."""
    if unit.kind == COUNT:
        return values / timing.lengths
    if unit.kind == COUNTER:
        gains, steps = (np.diff(own, append=math.nan) for own in (values, moments))
        gains = np.where(gains < 0, np.roll(values, -1), gains)  # It began again from zero.
        # What it gained across a gap is no one step's.
        return np.where(steps > 1.5 * timing.lengths, math.nan, gains / steps)
    return values / unit.period_s
