"""The gaps between arrivals, where they are not drawn at random."""

from __future__ import annotations

import re
from dataclasses import dataclass
from http import HTTPStatus

import numpy as np

from percore.inputs import ambiguity, tables, timeline, timestamps, units
from percore.inputs.ambiguity import Ambiguous, Flags
from percore.inputs.columns import Column, Kind, Numbers
from percore.inputs.tables import Table
from percore.inputs.units import COUNT, REQUESTS, Unit
from percore.text import duration, listed, number

MOST_TIMESTAMPS = 1_000_000  # Every prediction is checked by simulating the whole file.
UNIT = "--arrivals-unit"
_HEAD_THEM = "head the times timestamp"
_STATUSES = {str(status.value) for status in HTTPStatus}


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


def _trace(table: Table, flags: Flags) -> Trace:
    found = timestamps.find(table) or (table.numbers() if table.columns[1:] else table.columns)
    if len(found) > 1 and not timestamps.find(table):
        raise table.refusal(f"has several columns that could hold the times; {_HEAD_THEM}")
    if not found or units.stated(found[0].name):
        raise table.refusal("needs the time of each request, one on each line")
    times = timestamps.joined(found)
    mark = table.usual_mark if table.columns[1:] or "," not in table.content else ""
    moments, unit_s = timestamps.seconds(times, mark, flags[timestamps.DATE_ORDER])
    if times.kind == Kind.NUMBER:
        _refuse_lookalikes(table, times, moments, unit_s)
    beside = [] if table.is_log else table.numbers(but=found)
    counts = units.possible_counts(beside)
    if (flags[UNIT] or _meaning_of_rows(table.path, beside, moments)) == COUNT:
        moments, spread_s = _expanded(table, counts, moments)
        remark = f" Each row stands for its {counts[0].name or 'count'}."
    else:
        spread_s, unused = _rounding_s(moments), listed([repr(column.name) for column in counts])
        remark = f" Not used: {unused}." if unused else ""
    if spread_s:
        remark += f" Those that share a time are spread at random over {duration(spread_s)}."
        moments = moments + np.random.default_rng(0).uniform(0, spread_s, len(moments))
    if len(moments) < 2 or not (span_s := np.ptp(moments)) > 1e-9:
        raise table.refusal("needs at least two different timestamps, one on each line")
    column = f"the column {times.name!r} of " if times.name and table.columns[1:] else ""
    return Trace(
        np.diff(np.sort(moments)).tolist(),
        f"Read {len(moments):,} arrivals from {column}{table.path}: they span {duration(span_s)}, "
        f"at {number((len(moments) - 1) / span_s)} a second.{remark}",
    )


def _refuse_lookalikes(table: Table, times: Column, moments: Numbers, unit: float | None) -> None:
    """Raise UsageError if what was read as timestamps may be something else."""
    if not times.name and table.separator == ",":  # It may be 0,5 and 1,7, with decimal commas.
        is_doubtful = not timestamps.is_clock(times) and not (moments % 1).any()
    else:  # It may be 1767225600,404. Times that are in order are so within each second too.
        endings = {cell.partition(",")[2] for cell in times.cells}
        is_unordered = min(np.diff(moments), default=0) < 0 <= min(np.diff(moments // 1))
        is_status = endings <= _STATUSES and len(endings) > 1
        is_doubtful = not table.columns[1:] and "" not in endings and (is_unordered or is_status)
    if is_doubtful:
        raise table.refusal(
            "could hold numbers with a decimal comma, or a row's number and a time, or a time and "
            "another column; write decimals with a point, or add a header such as timestamp,status"
        )
    if timestamps.is_clock(times):
        return
    # Whole numbers in JSON are often milliseconds, and 46035.5 may be a spreadsheet's date.
    may_be_dates = unit == timestamps.DAY_S and not re.search("(?i)da[ty]", times.name)
    if may_be_dates or not (table.separator or unit or (moments % 1).any()):
        raise table.refusal("has times with no unit; name them timestamp_s, timestamp_ms or date")
    is_sure = timestamps.NEVER_A_DURATION.search(times.name)
    is_a_list = not table.columns[1:] and (not times.name or timestamps.is_named(times))
    # Times are near their neighbours, even in a log that is reversed or in order of completion.
    is_scattered = len(moments) >= 10 and np.abs(np.diff(moments)).mean() > moments.std() / 2
    if is_scattered and not is_sure and not is_a_list:
        raise table.refusal(f"has values in no order, so they may be durations; {_HEAD_THEM}")


def _meaning_of_rows(path: str, beside: list[Column], moments: Numbers) -> str:
    """Return REQUESTS if each row is plainly one, or COUNT if its only number is headed so."""
    counts = units.possible_counts(beside)
    stated = [units.stated(column.name) for column in counts]
    if stated == [Unit(COUNT)]:
        return COUNT
    # A table for each period has whole seconds for its times, or the same time on several rows.
    is_coarse = timeline.resolution_s(moments) >= 1 or len(set(moments)) < 0.6 * len(moments)
    is_periodic = beside and timeline.is_periodic(moments, beside)
    if any(stated) or (counts and is_coarse) or is_periodic:
        names = listed([repr(column.name or column.cells[0]) for column in counts or beside])
        cause = f"{path} has {names} beside its times, so a row may stand for many requests"
        choices = [] if any(stated) else [{UNIT: REQUESTS}, {UNIT: COUNT}]
        raise Ambiguous(f"{cause}. It needs a row for each, or one column of counts", choices)
    return REQUESTS


def _rounding_s(moments: Numbers) -> float:
    """Return the tick of a clock so coarse that it gave requests the same time, or else 0."""
    tick_s = timeline.resolution_s(moments)
    distinct, repeats = np.unique(moments, return_counts=True)
    # The items of one request are meant to share a time. Such groups are alike, or far apart.
    are_apart = moments.min() < 1e8 and np.isclose(np.diff(distinct), tick_s).sum() < 2
    are_alike = tick_s < 1 and np.ptp(repeats) == 0
    return 0 if repeats.max() == 1 or are_apart or are_alike else tick_s


def _expanded(table: Table, counts: list[Column], moments: Numbers) -> tuple[Numbers, float]:
    """Return each row's time as often as its count says, and the step between the rows."""
    grid = timeline.grid(moments, table.path)
    if len(counts) != 1 or grid.lengths.max() > 1:
        raise table.refusal("needs one count for every step, with 0 for no requests")
    values = counts[0].numbers(table.mark, "a count")
    counts[0].refuse(~(values >= 0) | (values % 1 > 0), "is not a whole count")
    if units.may_be_counter(values, 10):
        raise table.refusal("only rises, as a running total does; give the count for each step")
    if values.sum() > MOST_TIMESTAMPS:
        raise table.refusal(f"counts over {MOST_TIMESTAMPS:,} requests; keep its busiest part")
    return np.repeat(moments, values.astype(np.int64)), grid.step_s
