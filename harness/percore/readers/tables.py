"""The one reader of tables: CSV as people save it, JSON lines, and web servers' access logs."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress, islice, repeat
from operator import itemgetter
from typing import Any

from percore.errors import UsageError
from percore.readers import ambiguity
from percore.readers.columns import SAMPLE_ROWS, VALUES, Column, Kind, kind_of, mark_shown, words

_MOST_CELLS = 40_000_000  # They take about 2 GB.
_WHOLE_LINE = "\x1f"  # As a separator, this leaves each line one cell.
# Markdown, Excel and the shells of databases add such lines.
_RULED = re.compile(r"[-=:+|]{2,}|```\w*|sep=.?|\(\d+ ?rows?\)|\d+ rows? in set.*|")
_SUMMARY = re.compile(r"((grand|daily) )?(totals?|sum|average|avg|mean|max|min|peak):?", re.I)
_LOGGED_REQUEST = re.compile(r'\s*[^\n]*[^,;\s] "[A-Z]+ \S+ HTTP/[\d.]+" |\s*[^\n"]* \[\S+ \S+\] "')
_BRACKETED_TIME = re.compile(r'(?m)^[^\n"]*?\[([\w/ -]+\d\d:\d\d[\w:. +-]*)\]')
_LIKE_A_VALUE = re.compile(r"\W?\d|[a-z]+\d[\w-]*\.")  # It begins as a number or c7i.large does.
_DOTTED_DAY = r"\d\d\.\d\d\.\d{4}"  # Where dates are written so, decimals have a comma.
_EVENT_OR_ID = r"((req|request|trace) )?id|msg|message|event( type)?|metric( name)?"

Row = Sequence[str]


@dataclass
class InputTable:
    """The columns of a file, and what it says above them."""

    path: str
    content: str
    columns: list[Column]
    separator: str  # It is empty for JSON and for an access log.
    above: Sequence[Row] = ()  # These are the rows above the header, and any comments below it.
    title: str = ""  # This is the text of those rows.
    is_log: bool = False  # Its format is known to have a row for each request.

    @cached_property
    def mark(self) -> str:
        """The decimal mark, if it is sure. A sheet with commas between cells has points."""
        firsts = (column.cells[:SAMPLE_ROWS] for column in self.of_kind(Kind.NUMBER))
        has_points = self.separator in "," and not re.search(_DOTTED_DAY, self.content[:1000])
        return mark_shown(chain.from_iterable(firsts)) or ("." if has_points else "")

    @property
    def usual_mark(self) -> str:
        """The decimal mark, or else the one that spreadsheets write with this separator."""
        return self.mark or ("," if self.separator == ";" else ".")

    def of_kind(self, kind: Kind) -> list[Column]:
        """Return the columns that hold one kind of cell."""
        return [column for column in self.columns if column.kind == kind]

    def numbers(self, but: Sequence[Column] = ()) -> list[Column]:
        """Return the columns of numbers, leaving out one that only numbers the rows."""
        numeric = [column for column in self.of_kind(Kind.NUMBER) if column not in but]
        if numeric and words(numeric[0].name) in ("", "id", "index", "unnamed 0", "row"):
            first = list(numeric[0].cells[:SAMPLE_ROWS])
            if any(first == [str(start + n) for n in range(len(first))] for start in (0, 1)):
                return numeric[1:]
        return numeric

    def named(self, name: str) -> Column | None:
        """Return the column whose heading has these words, however they are spaced."""
        wanted = words(name).replace(" ", "")
        return next((c for c in self.columns if words(c.name).replace(" ", "") == wanted), None)

    def headed(self, pattern: str) -> list[Column]:
        """Return the columns for which the words of the heading match a pattern."""
        return [column for column in self.columns if re.fullmatch(pattern, words(column.name))]

    def ends_in_a_summary(self) -> bool:
        """Return whether the last row is labelled as a total, an average or the like."""
        last = (cell for column in self.columns for cell in column.cells[-1:] if cell)
        return bool(_SUMMARY.fullmatch(next(last, "")))

    def may_repeat_requests(self) -> bool:
        """Return whether a log's ids repeat, or its rows tell of several kinds of event."""
        return any(1 < len(set(c.cells)) < 0.6 * len(c.cells) for c in self.headed(_EVENT_OR_ID))

    def at(self, rows: Sequence[int]) -> InputTable:
        """Return the table with only some of its rows."""
        return replace(self, columns=[column.at(rows) for column in self.columns])

    def refusal(self, cause: str) -> UsageError:
        """Return an error that names the file, and shows its first lines."""
        return UsageError(f"{self.path} {cause}. {ambiguity.beginning(self.content)}")


def read(content: str, path: str, most_rows: int = 2_000_000) -> InputTable:
    """Return the table that a file's text holds."""
    lines, cells = content.count("\n"), max(map(content.count, ",;\t|"))
    if lines > most_rows + SAMPLE_ROWS or cells > _MOST_CELLS:
        limits = f"{most_rows:,} rows or {_MOST_CELLS:,} cells"
        raise UsageError(f"{path} has over {limits}; give a part of it, or use a longer step")
    table = _parsed(re.sub(r"\A,0\n", "\n", content), path)  # pandas heads a nameless column 0.
    metrics = table.named("metric_name") or table.named("metric")
    if metrics and "http_reqs" in metrics.cells:  # k6 writes a row for each metric of a request.
        rows = [row for row, metric in enumerate(metrics.cells) if metric == "http_reqs"]
        return replace(table.at(rows), is_log=True)
    times = table.named("timestamp")
    if times and table.named("input_length") and "hash_ids" in table.content[:10_000]:
        times.name, table.is_log = "timestamp (ms)", True  # This is Mooncake's trace.
    elif times and table.named("Request tokens") and table.named("Response tokens"):
        times.name, table.is_log = "Timestamp (s)", True  # This is BurstGPT's.
    return table


def _parsed(content: str, path: str) -> InputTable:
    head = content[: 2**20]
    if re.match(r'\s*(\[\s*)?\{\s*["}]', head):
        return InputTable(path, content, _of_json(content, path), "")
    if _LOGGED_REQUEST.match(head):
        return InputTable(path, content, _of_access_log(content, path), "", is_log=True)
    above, header, first_line = _split(_sample(head, separator := _separator(head)))
    rows = _rows(content, separator, path)
    body = {line: row for line, row in rows if line >= first_line and row != header}
    while body and _RULED.fullmatch("".join(next(reversed(body.values()))).strip()):
        body.popitem()
    above += [body.pop(n) for n in list(body) if body[n][0][:1] in "#`" and _is_comment(body[n])]
    names = [cell.lstrip("# ") or cell for cell in header]
    columns = _columns(names, body, path)
    if separator == " " and 1 < len(columns) < len(names):  # The last heading may have spaces.
        columns[-1].name = " ".join(names[len(columns) - 1 :])
    if separator == "," and names and len(columns) > len(names):
        line, last = next(compress(columns[-1].lines, columns[-1].cells)), letters(len(names) - 1)
        raise UsageError(
            f"{path}, line {line} has more cells than the header; cell {last}{line} may be cut "
            "short, if a decimal comma split a number in two"
        )
    title = " ".join(cell for row in above for cell in row if cell)
    return InputTable(path, content, columns, separator, above, title)


def letters(index: int) -> str:
    """Return what a spreadsheet calls a column."""
    return (letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _of_json(content: str, path: str) -> list[Column]:
    """Return a column for each field of some JSON lines, or of a JSON list of objects."""
    decode, body = json.JSONDecoder(parse_int=str, parse_float=str).decode, content.strip()
    header, rows, number, is_list = dict[str, str](), {}, 1, body.startswith("[")
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        for number, line in enumerate(decode(body) if is_list else content.split("\n"), 1):
            if is_list or line.strip():
                fields = dict(_fields(line if is_list else decode(line)))
                header |= fields
                rows[number] = tuple(fields.get(name, "") for name in islice(header, 1000))
        if len(rows) > 1 or "[" not in body[1:]:  # A single object with lists is some API's answer.
            return _columns(list(header), rows, path)
    raise UsageError(
        f"{path}, line {number} is not one row; give a JSON object for each row, on a line of its "
        "own, or save the rows as CSV"
    )


def _fields(record: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Yield an object's fields, with those of an inner one named as in `usage.tokens`."""
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value.strip() if isinstance(value, str) else ""


def _of_access_log(content: str, path: str) -> list[Column]:
    """Return the columns of an access log, which is CSV with spaces once its times are quoted."""
    quoted = _BRACKETED_TIME.sub(r'"\1"', content.replace('\\"', "'"))
    first = next(_rows(quoted, " ", path))[1]
    start = next((index for index, cell in enumerate(first) if kind_of(cell) == Kind.TIME), 0)
    rows = {line: row[start : start + 4] or row[:1] for line, row in _rows(quoted, " ", path)}
    columns = _columns(["time", "request", "status", "bytes"], rows, path)
    return columns if _BRACKETED_TIME.search(content, 0, 1000) else columns[:1]


def _columns(header: Row, by_line: Mapping[int, Row], path: str) -> list[Column]:
    lines, rows = list(by_line), list(by_line.values())
    width = max(map(len, rows), default=0)
    if width * len(rows) > _MOST_CELLS:
        raise UsageError(f"{path} has a row of {width:,} cells; keep the columns that are needed")
    if min(map(len, rows), default=0) < width:
        rows = [(*row, *[""] * (width - len(row))) for row in rows]
    cells = (list(map(str.strip, map(itemgetter(index), rows))) for index in range(width))
    columns = map(Column, chain(header, repeat("")), cells, repeat(f"{path}, line "), repeat(lines))
    return [column for column in columns if column.name or any(column.cells)]


def _rows(content: str, separator: str, path: str) -> Iterator[tuple[int, Row]]:
    """Yield each row that is not empty, with the number of its line."""
    reader = csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(row):  # The garbage collector skips tuples, but would revisit a year's lists.
                yield reader.line_num, tuple(row)
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}; save it as CSV") from None


def _sample(head: str, separator: str) -> list[tuple[int, Row]]:
    sample: list[tuple[int, Row]] = []
    with contextlib.suppress(UsageError):  # Quotes for another separator can run on and on.
        for line, row in islice(_rows(head, separator, ""), SAMPLE_ROWS):
            sample.append((line, tuple(map(str.strip, row))))
    return [(line, row) for line, row in sample if not _RULED.fullmatch("".join(row))]


def _is_comment(row: Row) -> bool:
    """Return whether a row is a comment, and not a hashtag with its values or a failed formula."""
    is_tag = re.match(r"#[^\W\d]", row[0]) and any(kind_of(cell) in VALUES for cell in row[1:])
    return bool(re.match(r"```|#(?!N/A|[A-Z/0]+[!?]).", row[0])) and not is_tag


def _separator(head: str) -> str:
    """Return the separator that splits most rows, and finds the most values in them."""
    values: dict[str, int] = {}
    for separator in "\t;|, ":
        rows = [row for _, row in _sample(head, separator)]
        rows = rows[len(rows) // 2 :]  # The first ones may be a title.
        splits_most = 2 * sum(len(row) > 1 for row in rows) >= len(rows) > 0
        if splits_most and not (separator == " " and values):
            values[separator] = sum(kind_of(cell) in VALUES for row in rows for cell in row)
    best = max(values, key=values.__getitem__, default=_WHOLE_LINE)
    return _WHOLE_LINE if best in ", " and _is_one_column(head, best) else best


def _is_one_column(head: str, separator: str) -> bool:
    """Return whether each line is one value with a comma or a space in it, such as `190,5`."""
    _, _, first_line = _split(sample := _sample(head, _WHOLE_LINE))
    lines = [row[0] for line, row in sample if line >= first_line and not _is_comment(row)]
    if not lines or 2 * sum(kind_of(line) in VALUES for line in lines) <= len(lines):
        return False
    if separator == "," and len(_split(_sample(head, separator))[1]) > 1:
        return False
    # A first column tells the rows apart: it holds the hours of a day, or it is in order.
    pairs = [line.partition(separator)[::2] for line in lines]
    if not all(re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?", second) for _, second in pairs):
        return True
    firsts = [first.zfill(20) for first, _ in pairs]
    is_in_order = sorted(firsts) in (firsts, firsts[::-1]) or max(firsts) <= "24".zfill(20)
    return len(set(firsts)) < max(2, len(firsts)) or not is_in_order


def _split(sample: list[tuple[int, Row]]) -> tuple[list[Row], Row, int]:
    """Return the rows above the header, the header if there is one, and the body's first line.

    The body's commonest kind of row shows which columns hold values. The header is the nearest
    row above that has text in the first of those.
    """
    shapes = {line: tuple(map(kind_of, row)) for line, row in sample if not _is_comment(row)}
    with_values = [shape for shape in reversed(shapes.values()) if set(shape) & set(VALUES)]
    if not with_values:
        return [], next(iter(dict(sample).values()), ()), min(shapes, default=0) + 1
    shape = max(dict.fromkeys(with_values), key=with_values.count)
    places = [index for index, kind in enumerate(shape) if kind in VALUES]
    places.sort(key=lambda index: shape[index] == Kind.NUMBER)  # A time tells more surely.
    rows, start = dict(sample), min(line for line in shapes if shapes[line] == shape)
    for line in reversed([line for line in shapes if line < start]):
        kinds = [shapes[line][index] for index in places if any(rows[line][index : index + 1])]
        is_below_header = shapes.get(line - 1) == (Kind.TEXT,) * len(shape)
        is_damaged = is_below_header and any(map(_LIKE_A_VALUE.match, rows[line]))
        if kinds[:1] == [Kind.TEXT] and not (is_damaged and shape[places[0]] == Kind.NUMBER):
            break
        if kinds or any(rows[line][1:]) or len(rows[line]) == len(shape) > 1:
            start = line
    above = [row for line, row in sample if line < start]
    is_list = sum(kind != Kind.MISSING for kind in shape) == 1
    # A comment may hold the header, but else it is a title, wherever it is.
    headers = [row for row in above if any(row[1:]) or not _is_comment(row)][-1:]
    header = next((row for row in headers if is_list or any(row[1:])), ())
    return [row for row in above if row != header], header, start
