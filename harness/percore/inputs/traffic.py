"""Demand over time, as rates at even steps. What could mean two things is refused."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from percore import text
from percore.errors import UsageError
from percore.inputs import tables, timestamps, traffic_files, typed_text
from percore.inputs.traffic_files import HOURS, VALUE, Series

Numbers = NDArray[np.float64]

RATE, COUNT, COUNTER = UNITS = ("rate", "count", "counter")
_DAY_S = 86_400
_MISSING = ("", "-", "null", "nan", "n/a", "#n/a", "none", "undefined")
_SCALES = {"": 1, "k": 1e3, "m": 1e6, "mil": 1e6}
# The first that matches the words of a heading gives the seconds that a value is for.
_PERIODS = {
    r"(\bper |/ ?|\ba )(s|sec|second)\b|\b[rqt]ps\b|\breqps\b": 1,
    r"(\bper |/ ?|\ba )(m|min|minute)\b|\b[rq]pm\b": 60,
    r"(\bper |/ ?|\ban )(h|hr|hour)\b|\brph\b": 3600,
    r"(\bper |/ ?|\ba )(d|day)\b": _DAY_S,
    r"\bi?rate\b": 1,
}


@dataclass(frozen=True)
class Traffic:
    """Requests a second, each for one step. Any gaps in the file are left out."""

    rates: Numbers
    step_s: float
    reading: str  # This says how the file was read.


def read(path: str, unit: str | None = None, column: str | None = None) -> Traffic:
    """Read a file of traffic. `unit` is one of UNITS, if the file does not say."""
    series = traffic_files.find(typed_text.read(path), path, column)
    values, cell_unit = _values(series, path)
    moments, is_one_day = _moments(series, path)
    order = np.argsort(moments, kind="stable")
    moments, values = _without_repeats(moments[order], values[order], path)
    steps = np.diff(moments, append=moments[0] + _DAY_S if is_one_day else moments[-1])
    if not is_one_day and len(moments) < 2:
        raise UsageError(f"{path} has one sample; for a flat rate, give --target")
    step_s = float(np.median(steps if is_one_day else steps[:-1]))
    is_typed = is_one_day and step_s >= 900  # Each of its rates holds until the next.
    lengths = steps if is_typed else np.full(len(values), step_s)
    meaning = unit or _unit_of(f"{cell_unit} {series.name}", values, path)
    if meaning == COUNTER:  # What a total gained across a gap is no one step's.
        values = np.where(np.roll(steps, 1) > 1.5 * step_s, math.nan, values)
    rates, kind = _rates(values, lengths, meaning)
    is_known, span_s = ~np.isnan(rates), _DAY_S if is_typed else moments[-1] - moments[0] + step_s
    if not is_known.any() or not np.nanmax(rates):
        raise UsageError(f"{path} has no traffic in it")
    missing_s = span_s - lengths[is_known].sum()
    if missing_s < -0.1 * span_s:
        raise UsageError(f"{path} has samples at uneven steps; export it with one step")
    rates, lengths = rates[is_known], lengths[is_known]
    what = f"{series.name!r} in {path}" if series.name else path
    how_often = f"every {text.duration(step_s)}"
    if len(set(lengths.tolist())) > 1:
        how_often, step_s = (
            "each holding until the next",
            math.gcd(*np.ceil(lengths).astype(int).tolist()),
        )
        rates = np.repeat(rates, np.ceil(lengths / step_s).astype(int))
    gaps = (
        f"gaps of {text.duration(missing_s)} in all, which are left out"
        if missing_s > step_s / 2
        else "no gaps"
    )
    reading = (
        f"Read {what} as {kind}: {text.counted(len(lengths), 'sample')}, {how_often}, over "
        f"{text.duration(span_s)}, with {gaps}."
    )
    if span_s < 0.99 * _DAY_S:
        reading += " That is less than a day, and is taken to repeat."
    return Traffic(rates, step_s, reading)


def _where(series: Series, index: int, path: str) -> str:
    return f"{path}, line {series.lines[index]}" if series.lines else path


def _values(series: Series, path: str) -> tuple[Numbers, str]:
    """Return the values, with NaN for a missing one, and any unit that their cells have."""
    cells, unit = series.values, ""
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


def _moments(series: Series, path: str) -> tuple[Numbers, bool]:
    """Return each sample's time in seconds, and whether those are times of one day."""
    cells = series.times or list(map(str, range(24)))
    is_in_seconds = re.search("time|sec", series.time_name, re.IGNORECASE) and len(cells) > 25
    clocks = [HOURS.fullmatch(cell) for cell in cells[:2000]]
    if len(clocks) == len(cells) and all(clocks) and not (is_in_seconds and cells[-1].isdecimal()):
        hours = np.array([_hour(clock[1]) for clock in clocks if clock])
        if hours.max() <= 24 and not re.search(r"\bmin|\bday", series.time_name, re.IGNORECASE):
            return 3600 * (hours % 24), True
    try:
        if timestamps.is_day(cells[0]):
            cells = [f"{cell} 00:00" for cell in cells]
        moments = np.array(timestamps.seconds(cells, _time_unit_s(series), series.decimal_mark))
    except timestamps.NotATimestamp as error:
        raise UsageError(
            f"{_where(series, error.index, path)}: {cells[error.index][:40]!r} is not a time; "
            "write it as 09:30 or 2026-01-31 09:30"
        ) from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    return moments, False


def _time_unit_s(series: Series) -> float:
    """Return the unit of times that are plain numbers, by their heading."""
    units = {r"\bhours?\b": 3600, r"\bmin(ute)?s?\b": 60, r"\bdays?\b": _DAY_S}
    words = series.time_name.lower().replace("_", " ")
    return next((seconds for name, seconds in units.items() if re.search(name, words)), 1)


def _hour(clock: str) -> float:
    hour, *minutes = map(int, re.findall(r"\d+", clock))
    if half := re.search("[ap]m", clock.lower()):
        hour = hour % 12 + (12 if half[0] == "pm" else 0)
    return hour + sum(minutes) / 60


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


def _unit_of(heading: str, values: Numbers, path: str) -> str | int:
    """Return one of UNITS, or the seconds that each value is for."""
    words = re.sub(r"[^a-z/]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    if re.search(r"\bincrease\b", words):
        raise UsageError(
            f"{path} holds an increase over a span that it does not give; export the rate"
        )
    for pattern, period_s in _PERIODS.items():
        if re.search(pattern, words):
            return period_s
    known = values[~np.isnan(values)]
    always_rises = len(known) > 10 and (np.diff(known) >= 0).mean() > 0.95
    if always_rises and re.search(r"\b(total|counter)\b", words):
        return COUNTER
    if re.search(r"\b(average|avg|maximum|minimum)\b", words) and "count" in words:
        raise UsageError("export CloudWatch's statistic Sum; the others do not count requests")
    if re.search(r"\b(count|sum|total|invocations|hits)\b", words):
        return COUNT
    if re.search(r"\b(req|requests|queries|calls)\b", words):
        raise UsageError(
            f"{path}: {heading.strip()!r} could be requests a second, or a count for each step; "
            "add --traffic-unit rate, or count"
        )
    return RATE


def _rates(values: Numbers, lengths: Numbers, unit: str | int) -> tuple[Numbers, str]:
    """Return the requests a second, and what the values were taken for."""
    if unit == COUNT:
        return values / lengths, "a count for each step"
    if unit == COUNTER:
        # A counter that falls has begun again from zero.
        added = np.diff(values, append=math.nan)
        added = np.where(added < 0, np.roll(values, -1), added)
        return added / lengths, "a running total"
    period_s = 1 if isinstance(unit, str) else unit
    period = {1: "a second", 60: "a minute", 3600: "an hour", _DAY_S: "a day"}[period_s]
    return values / period_s, f"requests {period}"
