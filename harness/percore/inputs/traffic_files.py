"""Finds the times and the values in a file of traffic: a table, or a monitoring API's JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from percore import text
from percore.errors import UsageError, unknown
from percore.inputs import tables, timestamps
from percore.inputs.traffic_clocks import TIME, WEEKDAY
from percore.inputs.traffic_units import NEEDS_SUM

MOST_SAMPLES = 2_000_000
_SAMPLE_ROWS, _MOST_TITLE_ROWS = 200, 50
VALUE = re.compile(
    r"(?P<digits>[-+]?[\d.,' ]*\d(e[-+]?\d+)?)\s*(?P<scale>k|mil|m(?![a-z])|)\s*"
    r"(?P<unit>[a-z]+(/| per )[a-z]+|/[a-z]+|[rq]p[sm]|req[a-z]*|ops)?",
    re.IGNORECASE,
)
_SUMMARY = re.compile(r"((grand|daily) )?(total|sum|average|avg|mean|max|min|peak):?", re.I)
_RULE = re.compile(r"[-=:+| ]*")  # Markdown has such a row under its header.
_ABOUT_TRAFFIC = re.compile(r"req|rate|[rq]ps|count|traffic|invoc|hits|calls|quer|sum", re.I)

# The garbage collector would go through a year's lists again and again, but it skips tuples.
_KeptRow = tuple[int, tuple[str, ...]]


@dataclass(frozen=True)
class Series:
    """The cells of one series, as text."""

    times: list[str]  # There are none in a plain list of values.
    values: list[str]
    name: str  # `--traffic-column` chooses by it.
    heading: str  # It is what the file says of these values, and gives their unit.
    title: str = ""  # It is the text above a table's header.
    time_name: str = ""
    decimal_mark: str = "."
    may_group_thousands: bool = False
    from_cloudwatch: bool = False
    lines: list[int] | None = None


def find(content: str, path: str, column: str | None) -> Series:
    """Return the series of that name, or else the only one that can be the traffic."""
    if content.lstrip()[:1] == "{":
        try:
            each = _from_json(json.loads(content), path)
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
    return _from_list(content, path)


def _from_list(content: str, path: str) -> Series:
    """Return a day that is given as 24 values, one on each line."""
    rows = [(line, cells[0]) for line, cells in _rows(content, ";", path)]
    start = next((n for n, (_, cell) in enumerate(rows) if VALUE.fullmatch(cell)), len(rows))
    if len(rows) - start != 24:
        raise UsageError(
            f"{path} needs a time and a rate on each line, as in 09:00,250 or Mon 09:00,250; or "
            "24 hourly rates, one on each line"
        )
    *titles, name = ["", *(cell for _, cell in rows[:start])]
    return Series(
        times=[],
        values=[cell for _, cell in rows[start:]],
        name=name,
        heading=name,
        title=" ".join(titles),
        may_group_thousands=True,
        lines=[line for line, _ in rows[start:]],
    )


def _from_json(data: dict[str, Any], path: str) -> list[Series]:
    def series(name: str, heading: str, pairs: Any) -> Series:
        cells = [(str(time), str(value)) for time, value in pairs]
        times, values = [time for time, _ in cells], [value for _, value in cells]
        if not cells:
            raise UsageError(f"{path} has no samples of {name!r}")
        return Series(times, values, name, heading, from_cloudwatch="data" not in data)

    if "Datapoints" in data:  # This is from `aws cloudwatch get-metric-statistics`.
        points, name = data["Datapoints"], f"{data.get('Label', '')} Sum".strip()
        if points and "Sum" not in points[0]:
            raise UsageError(f"{path}: {NEEDS_SUM}")
        return [series(name, name, ((point["Timestamp"], point["Sum"]) for point in points))]
    if "MetricDataResults" in data:
        if data.get("NextToken"):
            raise UsageError(f"{path} is only one page of CloudWatch's answer; export all of it")
        pages: dict[tuple[str, str], list[Any]] = {}  # The CLI lists each page of a series apart.
        for own in data["MetricDataResults"]:
            pairs = zip(own["Timestamps"], own["Values"], strict=True)
            pages.setdefault((own.get("Id", ""), own["Label"]), []).extend(pairs)
        return [series(label, label, pairs) for (_, label), pairs in pages.items() if pairs]
    # Of Prometheus's labels, only the metric's name says what the values are.
    return [
        series(" ".join(own["metric"].values()), own["metric"].get("__name__", ""), own["values"])
        for own in data["data"]["result"]
    ]


def _is_time(cell: str) -> bool:
    return timestamps.looks_like_one(cell) or timestamps.is_day(cell) or bool(TIME.fullmatch(cell))


def _rows(content: str, separator: str, path: str) -> Iterator[tables.Row]:
    """Yield the rows, without comments and ruled lines."""
    for line, cells in tables.rows(content, separator, path):
        is_rule = "--" in cells[0] + cells[len(cells) // 2] and _RULE.fullmatch("".join(cells))
        if not cells[0].startswith(("#", "```")) and not is_rule:
            yield line, cells


def _is_data(cells: list[str]) -> bool:
    """Return whether a row has a time near its start, and a number."""
    has_number = any(map(VALUE.fullmatch, cells))
    return len(cells) > 1 and any(map(_is_time, cells[:2])) and has_number


def _first_sample(rows: list[list[str]]) -> int | None:
    """Return the place of the first row below any title and header."""
    start = next((index for index, cells in enumerate(rows) if _is_data(cells)), None)
    if start is None:
        return None
    # A sample whose value is missing or mistyped must not be taken for the header.
    place = 0 if _is_time(rows[start][0]) else 1
    while start and len(before := rows[start - 1]) > 1 and _is_time(before[place]):
        start -= 1
    return start


def _from_table(content: str, separator: str, path: str, column: str | None) -> Series | None:
    """Return the series of a table, or None if the file is no table with this separator."""
    rows = _rows(content, separator, path)
    top = list(islice(rows, _MOST_TITLE_ROWS + _SAMPLE_ROWS))
    if (start := _first_sample([cells for _, cells in top[:_MOST_TITLE_ROWS]])) is None:
        return None
    sample, above = [cells for _, cells in top[start:]], [cells for _, cells in top[:start]]
    width = max(max(i for i, cell in enumerate(cells) if cell) + 1 for cells in sample)
    columns = [[cells[i] for cells in sample if cells[i:] and cells[i]] for i in range(width)]
    if separator == " " and above and width == 2:  # The heading of the values may have spaces.
        above[-1] = [above[-1][0], " ".join(above[-1][1:])]
    names = [_name_of(above, index) for index in range(width)]
    if not (times := _time_columns(columns, names)):
        return None
    numeric = [
        index
        for index, cells in enumerate(columns)
        if index not in times and _mostly(VALUE.fullmatch, cells)
        if not _is_row_number(index, cells, names)
    ]
    if not numeric or (separator in ", " and not above and _may_be_one_column(sample)):
        return None
    if separator == "," and above and above[-1][1:] and width > len(above[-1]):
        raise UsageError(
            f"{path} has more cells than its header, so a comma may have split a number in two; "
            "write the rates with a point, and with no other mark"
        )
    index = numeric[_chosen([names[own] for own in numeric], column, path)]
    body = _body(chain(top[start:], rows), above[-1:], times[0], path)
    if not body:
        return None
    name = names[index]
    if names[0] == "Series" and len(set(columns[0])) == 1:  # Older Grafanas name it on each row.
        name = columns[0][0]
    return Series(
        times=_times(body, times),
        values=[cells[index] if cells[index:] else "" for _, cells in body],
        name=name,
        heading=name,
        title=" ".join(row[0] for row in above if not any(row[1:])),
        time_name=names[times[-1]],
        decimal_mark="," if separator == ";" else ".",
        may_group_thousands=separator != ",",
        from_cloudwatch=any(row[0] == "StatusCode" for row in above),
        lines=[line for line, _ in body],
    )


def _body(
    rows: Iterator[tables.Row], headers: list[list[str]], time_column: int, path: str
) -> list[_KeptRow]:
    """Return the rows of samples, without repeats of the header, or totals at the end."""
    first = islice(rows, MOST_SAMPLES + 1)
    body = [(line, tuple(cells)) for line, cells in first if cells not in headers]
    if len(body) > MOST_SAMPLES:
        raise UsageError(f"{path} has over {MOST_SAMPLES:,} samples; export it with a longer step")
    while body and _SUMMARY.fullmatch("".join(body[-1][1][: time_column + 1])):
        body.pop()
    return body


def _times(body: list[_KeptRow], columns: list[int]) -> list[str]:
    """Return each row's time, joined to its day if that has a column of its own."""
    first, after = columns[0], columns[-1] + 1
    times = [" ".join(cells[first:after]) for _, cells in body]
    if len(columns) == 1:
        return times
    return [re.sub(r" (\d\d?)$", r" \1:00", time) for time in times]  # It may be a bare hour.


def _mostly(is_so: Callable[[str], object], cells: list[str]) -> bool:
    return bool(cells) and 2 * sum(bool(is_so(cell)) for cell in cells) >= len(cells)


def _name_of(above: list[list[str]], index: int) -> str:
    """Return a column's heading. CloudWatch has several rows of them, and the fullest is best."""
    full = [row for row in above if tables.column_name(row[0]) == "fulllabel"]
    header = (full or above or [[]])[-1]
    return header[index] if header[index:] and header[1:] else ""


def _is_row_number(index: int, cells: list[str], names: list[str]) -> bool:
    return index == 0 and names[0] in ("", "index") and cells[:3] == ["0", "1", "2"]


def _time_columns(columns: list[list[str]], names: list[str]) -> list[int]:
    """Return the column of times, or those of a date and a time."""
    possible = [i for i, cells in enumerate(columns) if _mostly(_is_time, cells)]
    evident = [i for i in possible if re.search(r"[:/]|\d-|^\d{10}|[ap]m", columns[i][0], re.I)]
    named = [i for i in possible if re.match("time|hour(?!ly)|date", names[i], re.IGNORECASE)]
    if not possible:
        return []
    first = (evident or named or possible)[0]
    if timestamps.is_day(columns[first][0]) and first + 1 in evident + named:
        return [first, first + 1]
    if first and _mostly(WEEKDAY.fullmatch, columns[first - 1]):
        is_a_week = len(set(columns[first - 1])) > 1 and TIME.fullmatch(columns[first][0])
        return [first - 1, first] if is_a_week else [first]
    return [first]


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
    if not any(names):
        raise UsageError(
            f"{path} has {len(names)} unnamed series; give one time and one rate on each line"
        )
    likely = [index for index, name in enumerate(names) if _ABOUT_TRAFFIC.search(name)]
    if len(likely) == 1 and not re.search("error|fail|[45]xx|latency", names[likely[0]], re.I):
        return likely[0]
    raise UsageError(
        f"{path} has the series {text.listed([repr(name) for name in names])}; choose one with "
        "--traffic-column, or export their sum"
    )
