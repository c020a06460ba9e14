"""Finds a table's times, reads them however they are spelt, and finds their step."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import lru_cache

import numpy as np
from dateutil import parser as dates
from numpy.typing import NDArray

from percore.errors import UsageError
from percore.readers.ambiguity import Ambiguous
from percore.readers.columns import COMPACT, DAY, TIMESTAMP, Column, Kind, Numbers, period_s, words
from percore.readers.tables import InputTable

DATE_ORDER, DATE_ORDERS = "--date-order", ("dmy", "mdy", "ymd")
DAY_S = 86_400
MOST_STEPS = 10_000_000
_PARTS_S = {"ms|millis(econds)?": 1e-3, "[uμ]s|micros(econds)?": 1e-6, "ns|nanos(econds)?": 1e-9}
_UNIT = "|".join([*_PARTS_S, "s|secs?|seconds?|mins?|minutes?|hours?|days?"])
_TIME_HEADING = re.compile(
    r"((arrival|arrived|request|start|event|created|received|unix|epoch|rel|relative) ?)*"
    r"(time ?stamps?|times?|date ?time|date|ts|t|at|arrivals?|epoch|offset|start|from|when"
    r"|seconds?|minutes?|hours?|days?)"
    rf"( utc| of day| since \w+| in)?( ({_UNIT}))?"
)
# Logs also use the other names, such as `time_ms` and `request_time`, for how long a request took.
NEVER_A_DURATION = re.compile(r"stamp|arriv|start|created|received|epoch|unix|offset|^ts", re.I)
_UNIX_TIME = re.compile(r"1\d{9}(\d{3}){0,3}([.,]\d+)?")  # It spans 2001 to 2033.
_ROUNDED_BY_A_SPREADSHEET = re.compile(r"1[.,]\d{2,5}E\+(09|1\d)")
_SPREADSHEET_DAYS = (36_526, 73_051)  # They count from 1900, so these are 2000 and 2100.
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_LATEST_S = 5e9  # This is in 2128.
_NUMERIC_DAY = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{2,4})\b")


def is_named(column: Column) -> bool:
    """Return whether a heading names times. In JSON, it may be a field of an inner object."""
    return bool(_TIME_HEADING.fullmatch(words(column.name.rpartition(".")[2])))


def is_clock(column: Column) -> bool:
    """Return whether the cells are dates, times of day or Unix times, and so are no durations."""
    return column.kind in (Kind.TIME, Kind.DAY) or bool(_UNIX_TIME.fullmatch(column.cells[0]))


def find(table: InputTable) -> list[Column]:
    """Return the column of times, or those of a day and a time, or nothing if none is evident."""
    likely = [c for c in table.columns if is_clock(c) or (c.kind == Kind.NUMBER and is_named(c))]
    days = table.of_kind(Kind.DAY)
    times = [column for column in likely if column not in days]
    preferences = [
        [column for column in times if "stamp" in column.name.casefold()],
        [column for column in times if is_clock(column) and is_named(column)],
        [c for c in times if is_clock(c) or NEVER_A_DURATION.search(c.name)],
        times or days,
    ]
    best = next((columns for columns in preferences if len(columns) == 1), None)
    if not best and likely:
        names = " and ".join(repr(column.name or column.cells[0]) for column in likely)
        raise table.refusal(f"has the times {names}; head only the one to use timestamp")
    if not best or best == days or not re.match(r"\d\d?(:|$|\.0$| ?[ap]m)", best[0].cells[0], re.I):
        return best or []
    weekdays = [column for column in table.of_kind(Kind.WEEKDAY) if len(set(column.cells)) > 1]
    return (days or weekdays)[:1] + best


def joined(columns: list[Column]) -> Column:
    """Return one column of times, from those that `find` gave."""
    if len(columns) == 1:
        return columns[0]
    pairs = zip(columns[0].cells, columns[1].cells, strict=True)
    cells = [re.sub(r" (\d\d?)(\.0)?$", r" \1:00", f"{day} {time}") for day, time in pairs]
    return replace(columns[1], cells=cells)


def unit_s(heading: str) -> float | None:
    """Return the unit of times that are plain numbers, if their heading gives it."""
    plain = words(heading).replace(" of day", "")
    if not _TIME_HEADING.fullmatch(plain):  # `Requests per hour` names no unit of the times.
        plain = "" if " per " in plain else plain.rpartition(" ")[2]
    unit = next((word for word in reversed(plain.split()) if re.fullmatch(_UNIT, word)), "")
    return period_s(unit) or next((_PARTS_S[n] for n in _PARTS_S if re.fullmatch(n, unit)), None)


def seconds(column: Column, mark: str, date_order: str | None) -> tuple[Numbers, float | None]:
    """Return the times in seconds, and the unit that the file gave them, if it gave one."""
    is_rounded = bool(_ROUNDED_BY_A_SPREADSHEET.fullmatch(column.cells[0]))
    column.refuse([is_rounded], "was rounded by a spreadsheet; save the times with every digit")
    if is_named(column) and COMPACT.fullmatch(f"{column.cells[0]}T00"):  # It is as in 20260302.
        column = replace(column, cells=[f"{day}T00" for day in column.cells])
    if column.kind == Kind.NUMBER:
        values = column.numbers(mark, "a timestamp")
        unit = _unit_of_numbers(values, column.name)
        moments = np.round(values * DAY_S, 3) if unit == DAY_S else values * (unit or 1)
    else:
        order, unit = _date_order(column, date_order), 1
        moments = np.array([_moment(cell, order) for cell in column.cells])
    cause = "is not a timestamp; write it as 2026-01-31 09:30:00, or as seconds"
    column.refuse(~(np.abs(moments) < _LATEST_S), cause)
    if re.match(r"\d\d?:", column.cells[0]):
        jumps = np.abs(np.diff(moments, prepend=moments[0])) > DAY_S / 2
        column.refuse(jumps, "seems to pass midnight; give each time its date")
    return moments, unit


def _unit_of_numbers(values: Numbers, heading: str) -> float | None:
    """Return the unit that a heading gives, or that of Unix times or of a spreadsheet's dates."""
    if (unit := unit_s(heading)) and (unit < 1 or values[0] < 1e9):
        return unit
    if unix := [unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 <= values[0] * unit < 2e9]:
        return unix[0]
    are_dates = values.min() >= _SPREADSHEET_DAYS[0] and values.max() < _SPREADSHEET_DAYS[1]
    have_hours = np.ptp(values) < 400 and (values % 1).any()
    return DAY_S if are_dates and ("date" in heading.casefold() or have_hours) else None


def _date_order(column: Column, told: str | None) -> str:
    """Return the order of the fields in 01/02/26, which matters only if the days differ."""
    cells = column.cells if _NUMERIC_DAY.match(column.cells[0]) else ()
    days = {day.groups() for day in map(_NUMERIC_DAY.match, cells) if day}
    firsts, middles = ({int(day[place]) for day in days} for place in (0, 1))
    if len(days) < 2 or told == "ymd":
        return told or "dmy"
    if max(middles) > 12 or (len(firsts) > 1 and (max(firsts) > 12 or "." in cells[0][:3])):
        return "mdy" if max(middles) > 12 else "dmy"
    if not told:
        other, name = ("ymd", "year") if max(firsts) > 12 else ("mdy", "month")
        cause = f"{column.where(0)}: in {column.cells[0]}, the day or the {name} could come first"
        raise Ambiguous(cause, [{DATE_ORDER: "dmy"}, {DATE_ORDER: other}])
    return told


def _moment(cell: str, order: str) -> float:
    """Return a timestamp in seconds. Its parts are parsed apart, since few of them differ."""
    if cell[4:5] == "-":
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(cell)
            return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    if compact := COMPACT.fullmatch(cell):
        cell = "{}-{}-{} {}:{}:{}".format(*compact.groups("00"))
    if not (parts := TIMESTAMP.fullmatch(cell)):
        return _parsed(cell, order) if DAY.fullmatch(cell) else np.nan
    day, clock, second, half, zone = parts.groups("")
    time_s = _parsed(f"{clock} {half} {zone}", order) + float(second.replace(",", ".") or 0)
    return _parsed(day, order) + time_s if day else time_s


@lru_cache(maxsize=2**14)
def _parsed(part: str, order: str) -> float:
    fields = dates.parserinfo(order == "dmy" and not part[:4].isdecimal(), order == "ymd")
    try:
        return dates.parse(part, fields, default=_EPOCH).timestamp()
    except (ValueError, OverflowError):
        return np.nan


@dataclass(frozen=True)
class Grid:
    """The distinct times of some samples, as whole numbers of steps."""

    moments: Numbers
    step_s: float
    lengths: NDArray[np.int64]  # They are the steps from each sample to the next.


def grid(moments: Numbers, path: str, cycle_s: int | None = None, stated_s: int = 0) -> Grid:
    """Return the stated step, or the longest on which the times lie, allowing for jitter."""
    moments = np.unique(moments)
    between = np.diff(moments, append=[moments[0] + cycle_s] if cycle_s else [])
    if not len(between):
        raise UsageError(f"{path} has only one time; for a flat rate, give --target")
    step_s = float(stated_s or np.median(between[between < 1.5 * between.min()]))
    step_s = max(0.001, round(step_s, 0 if step_s > 5 else 3))
    steps = between / step_s
    jitter = np.abs(steps - np.round(steps))[steps < 50].max(initial=0)
    if jitter > (0 if cycle_s or resolution_s(moments) == 60 else 0.2):
        step_s = float(max(1, np.gcd.reduce(np.round(between).astype(np.int64))))
    if between.sum() / step_s > MOST_STEPS or between.min() < step_s / 2:
        raise UsageError(f"{path} has samples at uneven steps; export it with one step")
    return Grid(moments, step_s, np.round(between / step_s).astype(np.int64))


def is_periodic(moments: Numbers) -> bool:
    """Return whether the rows come at steps of a second or more, and not at random."""
    distinct, repeats = np.unique(moments, return_counts=True)
    if len(distinct) < 2 or resolution_s(moments) >= 60:
        return True
    shortest, usual = np.quantile(np.diff(distinct), [0.1, 0.5])
    return bool(shortest > max(usual / 2, 0.9) and np.mean(repeats == np.median(repeats)) > 0.9)


def resolution_s(moments: Numbers) -> float:
    """Return the tick of the clock that wrote some times, or 0 if it is finer than 10 ms."""
    ticks = (60, 1, 0.1, 0.01) if moments.min() > 1e8 else (1, 0.1, 0.01)
    errors = {tick: np.abs(moments - np.round(moments / tick) * tick).max() for tick in ticks}
    return next((tick for tick in ticks if errors[tick] < 1e-6), 0)
