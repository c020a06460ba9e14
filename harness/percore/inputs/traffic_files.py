"""Finds the times and the values in a file of traffic: a table, or a monitoring API's JSON."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from percore import text
from percore.errors import UsageError, unknown
from percore.inputs import tables, timestamps

MOST_SAMPLES = 2_000_000
_SAMPLE_ROWS, _MOST_TITLE_ROWS = 200, 50
VALUE = re.compile(
    r"(?P<digits>[-+]?[\d.,' ]*\d(e[-+]?\d+)?)\s*(?P<scale>k|mil|m(?![a-z])|)\s*"
    r"(?P<unit>[a-z]+(/| per )[a-z]+|/[a-z]+|[rq]p[sm]|req[a-z]*|ops)?",
    re.IGNORECASE,
)
_CLOCK = r"\d\d?(?::\d\d)?\s*(?:[ap]m|h)?"
HOURS = re.compile(rf"({_CLOCK})(?:\s*(?:-|\u2013|to)\s*{_CLOCK})?", re.IGNORECASE)
_ABOUT_TRAFFIC = re.compile(r"req|rate|[rq]ps|count|traffic|invoc|hits|calls|quer|sum", re.I)


@dataclass(frozen=True)
class Series:
    """The cells of one series, as text."""

    times: list[str]  # There are none in a plain list of values.
    values: list[str]
    name: str  # It is all that the file says of the values.
    time_name: str = ""
    decimal_mark: str = "."
    lines: list[int] | None = None


def find(content: str, path: str, column: str | None) -> Series:
    """Return the series of that name, or else the only one that can be the traffic."""
    if content.lstrip()[:1] == "{":
        try:
            each = _from_json(json.loads(content))
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            each = []
        if not each:
            raise UsageError(f"{path} has no samples in the JSON of CloudWatch or Prometheus")
        return each[_chosen([series.name for series in each], column, path)]
    for separator in (*reversed(tables.SEPARATORS), " "):  # A comma may be a decimal one.
        if series := _from_table(content, separator, path, column):
            return series
    cells = [(line, row) for line, row in tables.rows(content, ";", path) if row[0][:1] != "#"]
    start = next((n for n, (_, row) in enumerate(cells) if VALUE.fullmatch(row[0])), len(cells))
    if len(cells) - start != 24:
        raise UsageError(
            f"{path} needs a time and a rate on each line, as in 09:00,250; or 24 hourly rates"
        )
    name, lines = cells[start - 1][1][0] if start else "", [line for line, _ in cells[start:]]
    return Series([], [row[0] for _, row in cells[start:]], name, lines=lines)


def _from_json(data: dict[str, Any]) -> list[Series]:
    def series(name: str, pairs: Any) -> Series:
        cells = [(str(time), str(value)) for time, value in pairs]
        return Series([time for time, _ in cells], [value for _, value in cells], name)

    if "Datapoints" in data:  # This is from `aws cloudwatch get-metric-statistics`.
        points = data["Datapoints"]
        if points and "Sum" not in points[0]:
            raise UsageError("export CloudWatch's statistic Sum; the others do not count requests")
        return [series("Sum", ((point["Timestamp"], point["Sum"]) for point in points))]
    if "MetricDataResults" in data:
        return [
            series(own["Label"], zip(own["Timestamps"], own["Values"], strict=True))
            for own in data["MetricDataResults"]
        ]
    return [
        series(" ".join(own["metric"].values()), own["values"]) for own in data["data"]["result"]
    ]


def _is_time(cell: str) -> bool:
    return timestamps.looks_like_one(cell) or timestamps.is_day(cell) or bool(HOURS.fullmatch(cell))


def _from_table(content: str, separator: str, path: str, column: str | None) -> Series | None:
    rows = (row for row in tables.rows(content, separator, path) if row[1][0][:1] != "#")
    top = list(islice(rows, _MOST_TITLE_ROWS + _SAMPLE_ROWS))
    is_data = [
        bool(cells[1:]) and any(map(_is_time, cells[:2])) and any(map(VALUE.fullmatch, cells))
        for _, cells in top
    ]
    if not any(is_data[:_MOST_TITLE_ROWS]):
        return None
    start = is_data.index(True)
    sample, above = [cells for _, cells in top[start:]], [cells for _, cells in top[:start]]
    width = max(max(i for i, cell in enumerate(cells) if cell) + 1 for cells in sample)
    columns = [[cells[i] for cells in sample if cells[i:] and cells[i]] for i in range(width)]
    names = [_name_of(above, index) for index in range(width)]
    if not (times := _time_columns(columns, names)):
        return None
    numeric = [
        index
        for index, cells in enumerate(columns)
        if index not in times and cells and not _is_row_number(index, cells, names)
        if 2 * sum(bool(VALUE.fullmatch(cell)) for cell in cells) >= len(cells)
    ]
    if not numeric or (separator in ", " and not above and _may_be_one_column(sample)):
        return None
    if separator == "," and above and above[-1][1:] and width > len(above[-1]):
        raise UsageError(
            f"{path} has more cells than its header, so a comma may have split a number in two; "
            "write the rates with a point, and with no other mark"
        )
    index = numeric[_chosen([names[own] for own in numeric], column, path)]
    body = [
        row
        for row in islice(chain(top[start:], rows), MOST_SAMPLES + 1)
        if row[1] not in above[-1:]
    ]
    if len(body) > MOST_SAMPLES:
        raise UsageError(f"{path} has over {MOST_SAMPLES:,} samples; export it with a longer step")
    first, after = times[0], times[-1] + 1
    return Series(
        times=[" ".join(cells[first:after]) for _, cells in body],
        values=[cells[index] if cells[index:] else "" for _, cells in body],
        name=names[index],
        time_name=names[first],
        decimal_mark="," if separator == ";" else ".",
        lines=[line for line, _ in body],
    )


def _name_of(above: list[list[str]], index: int) -> str:
    """Return a column's heading. CloudWatch has several rows of them, and the fullest is best."""
    full = [row for row in above if tables.column_name(row[0]) == "fulllabel"]
    header = (full or above or [[]])[-1]
    return header[index] if header[index:] and header[1:] else ""


def _is_row_number(index: int, cells: list[str], names: list[str]) -> bool:
    return index == 0 and names[0] in ("", "index") and cells[:3] == ["0", "1", "2"]


def _time_columns(columns: list[list[str]], names: list[str]) -> list[int]:
    """Return the column of times, or those of a date and a time."""
    possible = [
        i
        for i, cells in enumerate(columns)
        if cells and 2 * sum(map(_is_time, cells)) >= len(cells)
    ]
    evident = [i for i in possible if re.search(r"[:/]|\d-|^\d{10}|[ap]m", columns[i][0], re.I)]
    named = [i for i in possible if re.match("time|hour(?!ly)|date", names[i], re.IGNORECASE)]
    for first in (evident or named or possible)[:1]:
        has_clock = timestamps.is_day(columns[first][0]) and first + 1 in evident
        return [first, first + 1] if has_clock else [first]
    return []


def _may_be_one_column(sample: list[list[str]]) -> bool:
    """Return whether the rows are single numbers, such as 1,250 or 190,5, and not hours."""
    hours = [int(cells[0]) for cells in sample if cells[0].isdecimal() and len(cells[0]) < 4]
    return bool(hours) and (hours != sorted(set(hours)) or max(hours) > 200)


def _chosen(names: list[str], column: str | None, path: str) -> int:
    if column:
        matches = [i for i, name in enumerate(names) if tables.key(column) == tables.key(name)]
        matches = matches or [
            i for i, own in enumerate(names) if tables.key(column) in tables.key(own)
        ]
        if len(matches) != 1:
            raise unknown("--traffic-column", column, names)
        return matches[0]
    if len(names) == 1:
        return 0
    likely = [index for index, name in enumerate(names) if _ABOUT_TRAFFIC.search(name)]
    if len(likely) == 1 and not re.search("error|fail|[45]xx|latency", names[likely[0]], re.I):
        return likely[0]
    raise UsageError(
        f"{path} has the series {text.listed([repr(name) for name in names])}; choose one with "
        "--traffic-column, or export their sum"
    )
