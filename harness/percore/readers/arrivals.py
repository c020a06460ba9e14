"""The gaps between arrivals, where they are not drawn at random."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from percore.readers import ambiguity, tables, timestamps, units
from percore.readers.ambiguity import Ambiguous, Flags
from percore.readers.columns import Column, Kind, Numbers
from percore.readers.tables import InputTable
from percore.readers.units import COUNT, REQUESTS, Unit
from percore.text import duration, listed, number

MOST_TIMESTAMPS = 1_000_000  # Every prediction is checked by simulating the whole file.
UNIT = "--arrivals-unit"
_HEAD_THEM = "head the times timestamp"


@dataclass(frozen=True)
class Trace:
    """What a file of arrivals holds."""

    gaps: list[float]  # They are in seconds.
    description: str  # This says how the file was read.


def read(text: str, path: str, unit: str | None = None, date_order: str | None = None) -> Trace:
    """Return the gaps between the arrivals of a list, a log or a table of counts."""
    table = tables.read(text, path, MOST_TIMESTAMPS)

    def outcome(trace: Trace) -> str:
        return f"{len(trace.gaps) + 1:,} arrivals over {duration(sum(trace.gaps))}"

    given = {UNIT: unit, timestamps.DATE_ORDER: date_order}
    return ambiguity.settle(lambda flags: _trace(table, flags), given, outcome, text)


def _trace(table: InputTable, flags: Flags) -> Trace:
    columns = timestamps.find(table) or (table.numbers() if table.columns[1:] else table.columns)
    if len(columns) > 1 and not timestamps.find(table):
        raise table.refusal(f"has several columns that could hold the times; {_HEAD_THEM}")
    if not columns or units.stated(columns[0].name):
        raise table.refusal("needs the time of each request, one on each line")
    times = timestamps.joined(columns)
    mark = table.usual_mark if table.columns[1:] or "," not in table.content else ""
    moments, unit_s = timestamps.seconds(times, mark, flags[timestamps.DATE_ORDER])
    if times.kind == Kind.NUMBER:
        _check_times(table, times, moments, unit_s)
    beside = [] if table.is_log else table.numbers(but=columns)
    counts = units.possible_counts(beside)
    if (flags[UNIT] or _meaning_of_rows(table, beside, moments)) == COUNT:
        moments, spread_s = _expanded(table, counts, moments)
        remark = f" Each row stands for its {counts[0].name or 'count'}."
    else:
        spread_s, remark = _rounding_s(moments), ""
    if spread_s:
        remark += f" Those that share a time are spread at random over {duration(spread_s)}."
        moments = moments + np.random.default_rng(0).uniform(0, spread_s, len(moments))
    if len(moments) < 2 or not (span_s := np.ptp(moments)) > 1e-9:
        raise table.refusal("needs at least two different timestamps, one on each line")
    column = f"the column {times.name!r} of " if times.name and table.columns[1:] else ""
    span = f"they span {duration(span_s)}, at {number((len(moments) - 1) / span_s)} a second"
    description = f"Read {len(moments):,} arrivals from {column}{table.path}: {span}.{remark}"
    return Trace(np.diff(np.sort(moments)).tolist(), description)


def _check_times(table: InputTable, times: Column, moments: Numbers, unit_s: float | None) -> None:
    """Raise UsageError if what was read as timestamps may be something else."""
    if table.separator == ",":  # It may be 0,5 and 1,7, with decimal commas.
        is_doubtful = not timestamps.is_clock(times) and not (moments % 1).any()
    else:  # It may be 1767225600,404.
        have_statuses = all(re.fullmatch(r"\d+,[1-5]\d\d", cell) for cell in times.cells)
        is_doubtful = have_statuses or (timestamps.is_clock(times) and "," in times.cells[0])
    if is_doubtful and not times.name:
        raise table.refusal(
            "could hold numbers with a decimal comma, or a row's number and a time, or a time and "
            "another column; write decimals with a point, or add a header such as timestamp,status"
        )
    # Whole numbers in JSON are often milliseconds, and 46035.5 may be a spreadsheet's date.
    may_be_dates = unit_s == timestamps.DAY_S and not re.search("(?i)da[ty]", times.name)
    if may_be_dates or not (table.separator or unit_s or (moments % 1).any()):
        raise table.refusal("has times with no unit; name them timestamp_s, timestamp_ms or date")
    is_sure = timestamps.is_named(times) and timestamps.NEVER_A_DURATION.search(times.name)
    # Times are near their neighbours, even in a log that is reversed or in order of completion.
    is_scattered = len(moments) >= 10 and np.abs(np.diff(moments)).mean() > moments.std() / 2
    if is_scattered and not is_sure and not timestamps.is_clock(times):
        raise table.refusal(f"has values in no order, so they may be durations; {_HEAD_THEM}")


def _meaning_of_rows(table: InputTable, beside: list[Column], moments: Numbers) -> str:
    """Return REQUESTS if each row is plainly one, or COUNT if its only number is headed so."""
    counts, is_periodic = units.possible_counts(beside), timestamps.is_periodic(moments)
    if [units.stated(c.name) for c in counts] == [Unit(COUNT)] and is_periodic and not table.title:
        return COUNT
    if names := [repr(c.name or c.cells[0]) for c in (beside if is_periodic else counts)]:
        cause = f"has {listed(names)} beside its times, so a row may stand for many requests"
    elif table.may_repeat_requests() and not table.is_log:
        cause = "may have several rows for each request; if so, keep only the first of each"
    else:
        return REQUESTS
    raise Ambiguous(f"{table.path} {cause}", [{UNIT: REQUESTS}, {UNIT: COUNT}])


def _rounding_s(moments: Numbers) -> float:
    """Return the tick of a clock so coarse that it gave requests the same time, or else 0."""
    tick_s = timestamps.resolution_s(moments)
    distinct, repeats = np.unique(moments, return_counts=True)
    # The items of one request are meant to share a time. Such groups are alike, or far apart.
    are_apart = moments.min() < 1e8 and np.isclose(np.diff(distinct), tick_s).sum() < 2
    are_alike = tick_s < 1 and np.ptp(repeats) == 0
    return 0 if repeats.max() == 1 or are_apart or are_alike else tick_s


def _expanded(table: InputTable, counts: list[Column], moments: Numbers) -> tuple[Numbers, float]:
    """Return each row's time as often as its count says, and the step between the rows."""
    grid = timestamps.grid(moments, table.path)
    if len(counts) != 1 or grid.lengths.max() > 1:
        raise table.refusal("needs one count for every step, with 0 for no requests")
    values = counts[0].numbers(table.mark, "a count")
    counts[0].refuse(~(values >= 0) | (values % 1 > 0), "is not a whole count")
    if units.may_be_counter(values, 10):
        raise table.refusal("only rises, as a running total does; give the count for each step")
    if values.sum() > MOST_TIMESTAMPS:
        raise table.refusal(f"counts over {MOST_TIMESTAMPS:,} requests; keep its busiest part")
    return np.repeat(moments, values.astype(np.int64)), grid.step_s
