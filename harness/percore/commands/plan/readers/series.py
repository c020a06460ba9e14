"""The series in a file of traffic: a table, or the JSON of CloudWatch or Prometheus."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np

from percore.errors import UsageError
from percore.readers import timestamps, units
from percore.readers.columns import SAMPLE_ROWS, TIME_OF_DAY, Column, Kind, Numbers, unit_of, words
from percore.readers.tables import InputTable
from percore.readers.timestamps import DAY_S

_MOST_SERIES = 1000
_MOST_CODES = 50  # A column with no more values than this, such as a status, may label the rows.
_HOURS = re.compile(r"(.* )?(hours?|hr?|stunde|(uhr)?zeit|heure|h?ora|uur)( utc)?")
_MOST_TYPED_TIMES = 2016  # This is a week at steps of five minutes.
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


@dataclass(eq=False)
class TrafficSeries:
    """Some values over time, and all that the file says of them."""

    name: str  # `--traffic-column` chooses by it.
    heading: str
    moments: Numbers
    column: Column
    mark: str = "."
    context: tuple[str, ...] = ()  # These are the title, and the cells of text beside the values.
    from_cloudwatch: bool = False
    step_s: int = 0  # It is 0 unless the file states it.

    @cached_property
    def cell_unit(self) -> str:
        """The unit that follows the first values, if any does."""
        return next(filter(None, map(unit_of, self.column.cells[:SAMPLE_ROWS])), "")

    @cached_property
    def values(self) -> Numbers:
        """The values, with NaN for a missing one."""
        unit = f"({re.escape(self.cell_unit)})"
        values = self.column.numbers(self.mark, "a rate; write it as 1250.5", unit)
        self.column.refuse((values < 0) | (values > 1e15), "is not a number of requests")
        return values


@dataclass(frozen=True)
class Samples:
    """What a file of traffic holds."""

    row_times: Numbers  # A table has them, and JSON from a monitor has none.
    cycle_s: int | None = None  # If the times are within a day or a week, this is its length.
    has_ranges: bool = False  # If so, the file itself says how long each value lasts.
    series: Sequence[TrafficSeries] = ()
    is_log: bool | None = False  # It is None if the file leaves that in doubt.


def of_table(table: InputTable, date_order: str | None, mark: str | None) -> Samples:
    """Return the series of a table, and whether its rows are requests."""
    while table.ends_in_a_summary() and len(table.columns[0].cells) > 1:
        table = table.at(range(len(table.columns[0].cells) - 1))
    times = [c for c in table.of_kind(Kind.NUMBER) if words(c.name) in ("day", "date", "hour")]
    if len(times) == 2 and not any(map(timestamps.is_clock, table.columns)):
        samples = Samples(np.add(*(timestamps.seconds(c, ".", None)[0] for c in times)))
    else:
        times = timestamps.find(table) or table.of_kind(Kind.NUMBER)[:-1][:1]
        samples = _read_times(table, times, date_order)
    is_periodic = samples.cycle_s or timestamps.is_periodic(samples.row_times)
    counts = units.possible_counts(table.numbers(but=times))
    if table.is_log or not (is_periodic or counts or table.may_repeat_requests()):
        return replace(samples, is_log=True)
    series = list(_series(table, times, samples.row_times, mark or table.mark))
    return replace(samples, series=series, is_log=False if is_periodic and counts else None)


def _read_times(table: InputTable, columns: list[Column], date_order: str | None) -> Samples:
    if columns:
        times = timestamps.joined(columns)
    elif [len(column.cells) for column in table.columns] == [24]:
        times = Column("", list(map(str, range(24))), table.path)
    else:
        raise table.refusal("needs a time and a rate on each line, or 24 hourly rates, or a log")
    # Bare numbers under an unknown heading might be days or minutes.
    is_known = not times.name or timestamps.is_named(times) or _HOURS.fullmatch(words(times.name))
    are_hours = is_known and timestamps.unit_s(times.name) in (None, 3600)
    if (times.kind != Kind.NUMBER or are_hours) and (repeating := _repeating_times(times)):
        return repeating
    moments, unit_s = timestamps.seconds(times, table.usual_mark, date_order)
    cause = "is a time with no unit; head its column time_ms, seconds, minutes, hours or days"
    times.refuse([not unit_s], cause)
    return Samples(moments)


def _repeating_times(column: Column) -> Samples | None:
    """Return the day or the week that some times describe, unless they are of another kind."""
    times = list(filter(None, map(TIME_OF_DAY.fullmatch, column.cells[:_MOST_TYPED_TIMES])))
    starts = np.array([_since_midnight(time["start"]) for time in times], float)
    if len(times) < len(column.cells) or starts.max() > DAY_S:
        return None
    days = [_DAYS.index(time["day"][:3].lower()) for time in times if time["day"]]
    if days and (len(days) < len(times) or len(set(days)) < len(_DAYS)):
        raise UsageError(f"{column.where(0)}: only some days are named; give all seven")
    steps = np.diff(starts, prepend=starts[0])
    is_morning = starts.min() >= 3600 and starts.max() < 13 * 3600 and (steps > 0).any()
    if is_morning and not days and not re.search(r"[ap]\.?m", "".join(column.cells), re.I):
        column.refuse(steps < 0, "could be am or pm; say which, or count to 24 hours")
    length_s = DAY_S * (len(_DAYS) if days else 1)
    starts = (starts + DAY_S * np.array(days or 0)) % length_s
    next_starts = np.sort(starts)[np.searchsorted(np.sort(starts), starts, "right") % len(starts)]
    for index, end in enumerate(time["end"] or "" for time in times):
        # A range may name its last hour, minute or second, as 0-15 and 00:00-15:59 do.
        allowed_s = (0, 1, 60) if ":" in end else (0, 3600)
        if end and (next_starts[index] - _since_midnight(end)) % DAY_S not in allowed_s:
            where = f"{column.where(index)}: no time begins where {column.cells[index]!r} ends"
            raise UsageError(f"{where}; give a rate for each part of the day, even if it is 0")
    return Samples(starts, length_s, all(time["end"] for time in times))


def _since_midnight(clock: str) -> int:
    clock = {"noon": "12pm", "midnight": "12am"}.get(clock.lower(), clock.lower())
    hour, minute, second, *_ = [*map(int, re.findall(r"\d+", clock)), 0, 0]
    if half := re.search(r"([ap])\.?m", clock):
        hour = hour % 12 + (12 if half[1] == "p" else 0)
    return 3600 * hour + 60 * minute + second


def _series(
    table: InputTable, times: list[Column], moments: Numbers, mark: str
) -> Iterator[TrafficSeries]:
    """Yield a series for each column of numbers, and for each label that divides the rows."""
    above = {row[0]: row[1:] for row in table.above}
    if "StatusCode" in above:  # The CSV of CloudWatch's console has such rows above its header.
        labels = above.get("Full label") or [column.name for column in table.columns[1:]]
        for label, column in zip(labels, table.columns[1:], strict=False):
            yield _of_cloudwatch(TrafficSeries(label, "", moments, column), above["StatusCode"])
        return
    texts, columns = table.of_kind(Kind.TEXT), table.numbers(but=times)
    codes = [c for c in columns if columns[1:] and len(set(c.cells)) <= _MOST_CODES]
    codes = [column for column in codes if units.may_be_label(column.name)]
    groups = _groups([column for column in texts if len(set(column.cells)) > 1], codes, moments)
    if len(groups) * len(columns) > _MOST_SERIES:
        return
    # Another time may end each row's period. That says nothing new if the next row starts then.
    others = [column for column in table.of_kind(Kind.TIME) if times and column not in times]
    ends = [column.name for column in others if column.cells[0] not in times[-1].cells]
    for label, rows in groups.items():
        notes = dict.fromkeys(column.cells[row] for column in texts for row in rows)
        context = tuple(filter(None, [table.title, *ends, *islice(notes, _MOST_SERIES)]))
        for column in columns:
            name = f"{label} {column.name}".strip()
            yield TrafficSeries(name, column.name, moments[rows], column.at(rows), mark, context)


def _groups(labels: list[Column], codes: list[Column], moments: Numbers) -> dict[str, list[int]]:
    """Return the rows of each series that is given in the same columns as the others."""
    order = np.argsort(moments, kind="stable")
    names = [" ".join(cells) for cells in zip(*(column.cells for column in labels), strict=True)]
    repeated = moments[order][1:][np.diff(moments[order]) == 0]
    # The times of one hour repeat when the clocks go back, and a few where two exports overlap.
    repeats = len(repeated) > max(1, len(moments) / 100)
    repeats = repeats and np.ptp(repeated) >= min(3600, np.ptp(moments) / 20)
    labelled = zip(moments, *(column.cells for column in labels + codes), strict=True)
    repeats |= len(set(labelled)) > len(moments) - len(repeated)
    changes = sum(names[a] != names[b] for a, b in pairwise(order)) if names else 0
    take_turns = 2 * changes > len(names) >= 4 * len(set(names))
    if not repeats and not take_turns:
        return {"": order.tolist()}
    groups, seen = defaultdict(list), Counter[tuple[str, float]]()
    for row in order.tolist():
        label = names[row] if names else ""
        seen[label, moments[row]] += 1  # Rows that no label tells apart are numbered.
        place = seen[label, moments[row]]
        groups[label if label and place == 1 else f"{label}#{place}"].append(row)
    return groups


def of_export(content: str, path: str) -> Samples | None:
    """Return the series in an answer of CloudWatch's API or of Prometheus's, if that is given."""
    if not re.match(r'(?s)\s*\{.{0,2000}"(Datapoints|MetricDataResults|result)"\s*:\s*\[', content):
        return None
    try:
        return Samples(np.empty(0), series=list(_of_json(json.loads(content), path)))
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"{path} has no samples in the JSON of CloudWatch or Prometheus") from None


def _of_json(data: dict[str, Any], path: str) -> Iterator[TrafficSeries]:
    def series(name: str, pairs: list[Any], heading: str = "") -> TrafficSeries:
        times, values = (Column("", [str(pair[i]) for pair in pairs], path) for i in (0, 1))
        return TrafficSeries(name, heading, timestamps.seconds(times, ".", None)[0], values)

    if "Datapoints" in data:  # This is from `aws cloudwatch get-metric-statistics`.
        points, label = data["Datapoints"], data.get("Label", "")
        if "Sum" not in points[0] or points[0].get("Unit", "None") not in ("Count", "None"):
            raise UsageError(f"{path}: {label!r} is no count of requests; {units.NEEDS_SUM}")
        pairs = sorted((point["Timestamp"], point["Sum"]) for point in points)
        yield _of_cloudwatch(series(f"{label} Sum".strip(), pairs), [])
    elif "MetricDataResults" in data:
        if data.get("NextToken"):
            raise UsageError(f"{path} is only one page of CloudWatch's answer; export all of it")
        pages, statuses = defaultdict[Any, list[Any]](list), {}
        for page in data["MetricDataResults"]:  # The CLI lists each page of a series apart.
            name = page.get("Id"), page["Label"]
            pages[name] += zip(page["Timestamps"], page["Values"], strict=False)
            statuses[name] = page.get("StatusCode", "Complete")
        for (_, label), pairs in pages.items():
            if pairs:
                yield _of_cloudwatch(series(label, sorted(pairs)), statuses.values())
    else:
        for result in data["data"]["result"]:  # Only the metric's name says what the values are.
            labels = result["metric"]
            yield series(" ".join(labels.values()), result["values"], labels.get("__name__", ""))


def _of_cloudwatch(series: TrafficSeries, statuses: Iterable[str]) -> TrafficSeries:
    label, where = series.name, series.column.where(0)
    for status in set(statuses) - {"Complete", ""}:
        raise UsageError(f"{where}: {label!r} is incomplete ({status}); export it again")
    # A label may also have the namespace, the dimensions and the period, which give no unit.
    heading = " ".join(word for word in label.split() if not re.search(r"[:/]|^\d+$", word))
    step_s = int(period[1]) if (period := re.search(r" Sum (\d{1,6})$", label)) else 0
    return replace(series, heading=heading, from_cloudwatch=True, step_s=step_s)
