"""Reads the distribution that `--sizes` gives: weights, a file of observed values, or a table."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import islice
from operator import itemgetter
from typing import Any

from percore import text
from percore.errors import UsageError
from percore.inputs import tables, typed_text
from percore.results.sizes import Sizes
from percore.settings.sizes import LARGEST_SIZE, Entry
from percore.sizes import mix

_MOST_DIMENSIONS = 4
_HEAD = 2**18  # The header is within this many characters of the start.
_WHOLE_LINE = "\x1f"  # As a separator, this leaves each line one cell.
_COUNTS = ("count", "counts", "weight", "weights", "frequency", "share", "percent", "requests")
_NOT_A_SIZE = re.compile(r"(.*[\s_])?(id|index|time|timestamp|ts|date)|#|unnamed.*", re.I)
_NUMBER = re.compile(r"[-+]?\d[\d.,' ]*(e[-+]?\d+)?\s*%?", re.I)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,' ]\d{3})+")
_EXPONENT = re.compile(r"\d+\.?\d*e\+?\d{1,2}", re.I)  # This is how numpy.savetxt writes a size.
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_TOTAL = re.compile(r'[\s,;|"]*(grand total|totals?|sum):?"? *[,;\t|]', re.I)
_FIRST_ROWS = 50  # A column is one of numbers if it is so in at least half of these.


@dataclass(frozen=True)
class _Layout:
    """Where a file's sizes are."""

    columns: dict[str, int]  # They are by dimension.
    count: int | None
    header: list[str]
    separator: str


def read(typed: list[str]) -> Sizes | None:
    """Return the distribution of all the entries of `--sizes`, which vary independently."""
    each = [_one(Entry.of(own)) for own in typed]
    names = [name for sizes in each for name in sizes.dimensions]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"--sizes gives {twice[0]} twice; a run has one mix of sizes")
    if len(names) > _MOST_DIMENSIONS:
        raise UsageError(
            f"--sizes gives {text.listed(names, 8)}, and takes at most {_MOST_DIMENSIONS} "
            "dimensions; choose a table's column with --sizes COLUMN=FILE"
        )
    return reduce(mix.independent, each) if each else None


def _one(entry: Entry) -> Sizes:
    if not entry.path:
        return mix.of([entry.dimension or ""], list(entry.weights), list(entry.weights.values()))
    content = typed_text.read(entry.path)
    layout = _layout(content[:_HEAD], entry.path, entry.dimension)
    try:
        counted = Counter(cells for cells, _ in _cells(content, layout))
    except csv.Error as error:
        raise UsageError(f"{entry.path}: {error}; save it as CSV") from None
    sizes, weights, width = [], [], len(layout.columns)
    for cells, times in counted.items():
        if not (own := [cells] if isinstance(cells, str) else list(cells)) or _is_blank(
            own, layout
        ):
            continue
        try:
            sizes += [_size(cell) for cell in own[:width]]
            weights.append(times * (1 if layout.count is None else _weight(own[width], layout)))
        except ValueError as error:
            line = next(
                reader.line_num for seen, reader in _cells(content, layout) if seen == cells
            )
            raise UsageError(f"{entry.path}, line {line}: {error}") from None
    if not any(weights):
        raise UsageError(f"{entry.path} holds no size; write one on each line")
    _refuse_a_total(content, entry.path)
    return mix.of(list(layout.columns), sizes, weights)


def _refuse_a_total(content: str, path: str) -> None:
    """Refuse a table that ends in its total, which would pass for one very large item."""
    before, _, last = content.rstrip(' ,;\t|"\r\n').rpartition("\n")
    if _TOTAL.match(last):
        line = before.count("\n") + 2
        raise UsageError(f"{path}, line {line} is a total, and not a size; remove it")


def _layout(head: str, path: str, dimension: str | None) -> _Layout:
    _, first = next(tables.rows(head, _WHOLE_LINE, path), (0, []))
    has_header = first and not _NUMBER.fullmatch(re.sub(r"[;\t|\"]", " ", first[0]).strip())
    table = tables.find(head, path, partial(_is_header, dimension)) if has_header else None
    if table is None:
        if not dimension:
            raise UsageError(
                f"{path} has no header that names its dimensions above some sizes; add one, or "
                f"name the dimension as in --sizes sequence_length={path}"
            )
        whole_lines = head if len(head) < _HEAD else head.rpartition("\n")[0]
        lines = [line.strip() for line in whole_lines.split("\n") if line.strip()]
        if len(lines) > 1 and all(
            _THOUSANDS.fullmatch(own) and re.search("[, ]", own) for own in lines
        ):
            raise UsageError(
                f"{path}: '{lines[0]}' could be one size, or a size and its count; "
                f"add a header, such as {dimension},count"
            )
        return _Layout({dimension: 0}, None, [], _WHOLE_LINE)

    first_rows = [cells for _, cells in islice(table.rows, _FIRST_ROWS)]
    names = [tables.column_name(cell) for cell in table.header]
    count = next((names.index(name) for name in _COUNTS if name in names), None)
    if table.width == 1:  # Its only column is of sizes, and a comma in it groups thousands.
        return _Layout(
            {dimension or _dimension(table.header[0]): 0}, None, table.header, _WHOLE_LINE
        )
    numeric = {
        _dimension(heading): index
        for index, heading in enumerate(table.header)
        if names[index] and index != count and not _NOT_A_SIZE.fullmatch(heading)
        if _holds_numbers(first_rows, index)
    }
    if dimension and tables.column_name(dimension) in names:
        numeric = {dimension: names.index(tables.column_name(dimension))}
    elif dimension and len(numeric) == 1:
        numeric = {dimension: min(numeric.values())}
    elif dimension or not numeric:
        raise UsageError(
            f"{path} has the columns {text.listed(list(filter(None, table.header)), 8)}; "
            f"rename the one that holds the sizes to {dimension or 'the name of its dimension'}"
        )
    return _Layout(
        numeric, None if count in numeric.values() else count, table.header, table.separator
    )


def _holds_numbers(rows: list[list[str]], column: int) -> bool:
    """Return whether a column is one of numbers, though some may be missing or spoilt."""
    cells = [row[column] for row in rows if row[column : column + 1] not in ([], [""])]
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
    return numbers > 0 and 2 * numbers >= len(cells)


def _is_header(dimension: str | None, row: list[str], below: list[str]) -> bool:
    if row[0].startswith("#") and len(row[0]) > 1:
        return False
    if any(re.search(r"[;\t|]", cell) for cell in row):  # It has another separator.
        return False
    names = [tables.column_name(cell) for cell in row if cell]
    if dimension and len(names) > 1 and tables.column_name(dimension) in names:
        return True  # The size below it may be missing or spoilt.
    has_numbers = any(
        name and _NUMBER.fullmatch(cell) for name, cell in zip(row, below, strict=False)
    )
    return has_numbers and not any(map(_NUMBER.fullmatch, row))


def _dimension(heading: str) -> str:
    """Return the dimension that a heading names: `Sequence length` is `sequence_length`."""
    return re.sub(r"[\s-]+", "_", re.sub(r"\(.*\)", "", heading).strip()).lower()


def _cells(content: str, layout: _Layout) -> Iterator[tuple[str | tuple[str, ...], Any]]:
    """Yield the cells of each row that matter, and the reader, which knows the line."""
    reader = csv.reader(io.StringIO(content), delimiter=layout.separator, skipinitialspace=True)
    header = [cell for cell in layout.header if cell]
    for row in reader if header else ():
        if [own for cell in row if (own := cell.strip(' ,;\t|"'))] == header:
            break
    columns = [*layout.columns.values(), *([] if layout.count is None else [layout.count])]
    chosen, last = itemgetter(*columns), max(columns)
    for row in reader:
        if row and not (row[0].startswith("#") and _is_comment(row, columns)):
            yield chosen(row if len(row) > last else row + [""] * last), reader


def _is_comment(row: list[str], columns: list[int]) -> bool:
    """Return whether a row that starts with # is a comment, and not a text or a failed formula."""
    has_sizes = all(index < len(row) and _NUMBER.fullmatch(row[index].strip()) for index in columns)
    return not has_sizes and not _SPREADSHEET_ERROR.match(row[0])


def _is_blank(cells: list[str], layout: _Layout) -> bool:
    """Return whether a row has no size, or is the header again, where files were joined."""
    stripped = [cell.strip(" ,;\t|") for cell in cells]
    return not any(stripped) or all(cell in layout.header for cell in stripped)


def _size(cell: str) -> int:
    digits = cell if cell.isdecimal() else cell.strip(' ,;\t|"')
    if _EXPONENT.fullmatch(digits) and float(digits).is_integer():
        digits = str(int(float(digits)))
    if not digits.isdecimal():
        grouped = _THOUSANDS.fullmatch(digits) and not digits.endswith(".000")
        digits = re.sub(r"\D", "", digits) if grouped else re.sub(r"[.,]0*$", "", digits)
    if not digits.isdecimal() or len(digits) > 12 or not 0 < int(digits) <= LARGEST_SIZE:
        raise ValueError(
            f"'{cell.strip()[:40]}' is not a whole number above 0. Write one size on each line, "
            "or give the columns a header, such as sequence_length,count"
        )
    return int(digits)


def _weight(cell: str, layout: _Layout) -> float:
    digits = re.sub(r"[\s%']", "", cell)
    decimal = tables.decimal_mark_shown(digits) or ("," if layout.separator == ";" else ".")
    digits = digits.replace({".": ",", ",": "."}[decimal], "").replace(decimal, ".")
    if not re.fullmatch(r"\d{1,20}\.?\d*(e[-+]?\d{1,2})?|\.\d+", digits, re.I):
        raise ValueError(f"the count '{cell.strip()[:40]}' is not a number of 0 or more")
    return float(digits)
