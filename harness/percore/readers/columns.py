"""A column of a table: the words of its heading, and the kind and the value of its cells."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike, NDArray

from percore.errors import UsageError
from percore.readers.ambiguity import Ambiguous

Numbers = NDArray[np.float64]
Kind = Enum("Kind", "MISSING NUMBER TIME DAY WEEKDAY TEXT")
VALUES = (Kind.NUMBER, Kind.TIME, Kind.DAY, Kind.WEEKDAY)
SAMPLE_ROWS = 250  # A column, and the layout of a table, are judged by this many.
DECIMAL_MARK, MARKS = "--decimal-mark", {"point": ".", "comma": ","}

CURRENCY = "[A-Z]{0,2}[$€£¥₹₩]|USD|EUR|GBP|CAD|AUD|NZD|SGD|CHF|JPY|CNY|INR|KRW|BRL|SEK|NOK|DKK|PLN"
DOUBTFUL = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # Its mark could set off decimals or thousands.
_SCALES = {"": 1, "k": 1e3, "m": 1e6, "mil": 1e6}  # Grafana writes 1.2 K req/s, and 1.2 Mil.
NUMBER = re.compile(
    rf"'?(?P<before>{CURRENCY}|[A-Z]{{3}} )? ?"
    r"(?P<digits>[-+]?[\d.,' ]{0,40}\d(?:e[-+]?\d{1,2})?) ?"
    r"(?P<scale>(?:k|mil|m)(?= |$|req|/|[rq]p))? ?(?P<after>[^\d.,;:|\t-]{0,24})",
    re.IGNORECASE,
)
DAY = re.compile(
    r"\d{1,4}[-/. ]+(?:\d{1,2}|[a-z]{3,9})[-/. ,]+\d{1,4}|[a-z]{3,9}\.? \d{1,2},? \d{4}", re.I
)
WEEKDAY = re.compile(r"(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day|\.)?", re.I)
TIMESTAMP = re.compile(
    rf"(?:(?:{WEEKDAY.pattern},? )?(?P<day>{DAY.pattern})[T ,:@]+)?"
    r"(?P<clock>[012]?\d:[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)? ?"
    r"(?:Z|UTC|GMT)? ?(?P<zone>[-+][01]\d(?::?[0-5]\d)?)?(?: \([a-z ]+ Time\))?",
    re.IGNORECASE,
)
COMPACT = re.compile(r"(20\d\d)-?([01]\d)-?([0-3]\d)[T ]?([012]\d)(\d\d)?(\d\d)?Z?")
_CLOCK = r"\d\d?(?::\d\d){0,2}\s*(?:[ap]\.?m\.?|h)?|noon|midnight"
TIME_OF_DAY = re.compile(
    rf"(?:(?P<day>{WEEKDAY.pattern}),?\s+)?(?P<start>{_CLOCK})"
    rf"(?:\s*(?:-|\u2013|to)\s*(?P<end>{_CLOCK}))?",
    re.IGNORECASE,
)
_MISSING = ("", "-", "null", "nan", "n/a", "#n/a", "none", "undefined", "tbd", "unavailable")
# A heading names each of these periods in one of these spellings. A month is a twelfth of a year.
_PERIODS_S = {
    "s|secs?|seconds?|secondly": 1,
    "m|mins?|minutes?|minutely": 60,
    "h|hrs?|hours?|hourly": 3600,
    "d|days?|daily": 86_400,
    "wks?|weeks?|weekly": 7 * 86_400,
    "mo|mth|months?|monthly": 730 * 3600,
    "y|yrs?|years?|yearly|annum|annual|annually": 8760 * 3600,
}
PERIOD = "|".join(_PERIODS_S)


@dataclass(eq=False)
class Column:
    """A heading and the cells below it."""

    name: str  # It is empty if the table has no header.
    cells: Sequence[str]
    place: str  # The number of a cell's line follows this, if there are `lines`.
    lines: Sequence[int] = ()

    @cached_property
    def kind(self) -> Kind:
        """What most of its cells hold, leaving aside the missing ones."""
        kinds = map(kind_of, islice(filter(None, self.cells), SAMPLE_ROWS))
        present: list[Kind] = [kind for kind in kinds if kind != Kind.MISSING]
        return max(Kind, key=present.count)

    def where(self, row: int) -> str:
        """Say where a cell is."""
        return f"{self.place}{self.lines[row] if self.lines else ''}"

    def at(self, rows: Sequence[int]) -> Column:
        """Return the column with only some of its rows."""
        cells, lines = [self.cells[row] for row in rows], [self.lines[row] for row in rows]
        return Column(self.name, cells, self.place, lines)

    def refuse(self, is_bad: ArrayLike, cause: str) -> None:
        """Raise UsageError for the first bad cell, if there is one."""
        for index in np.flatnonzero(is_bad)[:1]:
            raise UsageError(f"{self.where(index)}: {self.cells[index][:40]!r} {cause}")

    def numbers(self, assumed_mark: str, noun: str, unit: str = "") -> Numbers:
        """Return the numbers, with NaN for a missing one. Each may have a `unit`, as a pattern.

        `assumed_mark` is the decimal mark if no cell shows one. Without it, 1,250 is refused.
        """
        parsed: dict[str, float | None] = dict.fromkeys(self.cells)
        mark = mark_shown(parsed) or assumed_mark
        for cell in () if mark else parsed:
            if DOUBTFUL.fullmatch(digits := digits_of(cell)):
                cause = f"{self.where(self.cells.index(cell))}: {either(digits)}"
                raise Ambiguous(cause, [{DECIMAL_MARK: name} for name in MARKS])
        plain = re.compile(rf"\d{{1,20}}([{mark or '.'}]\d*)?")  # Most cells are so, and quick.
        for cell in parsed:
            is_plain = plain.fullmatch(cell)
            parsed[cell] = float(cell.replace(",", ".")) if is_plain else _number(cell, mark, unit)
        if None in parsed.values():
            self.refuse([parsed[cell] is None for cell in self.cells], f"is not {noun}")
        return np.fromiter(map(parsed.__getitem__, self.cells), float)


def _number(cell: str, mark: str, unit: str) -> float | None:
    if cell.casefold() in _MISSING:
        return np.nan
    if not (match := NUMBER.fullmatch(cell)) or not re.fullmatch(f"|{unit}", unit_of(cell)):
        return None
    digits, scale, mark = digits_of(cell), (match["scale"] or "").lower(), mark or "."
    grouping = "[,' ]" if mark == "." else "[.' ]"
    whole = rf"\d*|[1-9]\d{{0,2}}({grouping}\d\d\d?)*{grouping}\d{{3}}"
    if not re.fullmatch(rf"[-+]?({whole})([{mark}]\d+)?([eE].+)?", digits) or (scale and not unit):
        return None
    return float(re.sub(grouping, "", digits).replace(mark, ".")) * _SCALES[scale]


def either(digits: str) -> str:
    """Say what a doubtful number could be, and how to write it."""
    grouped, decimal = re.sub("[.,]", "", digits), digits.replace(",", ".")
    return f"{digits} could be {grouped} or {decimal}; write it with no mark, or a fourth decimal"


def digits_of(cell: str) -> str:
    """Return a number without its currency or its unit."""
    return match["digits"].strip() if (match := NUMBER.fullmatch(cell)) else ""


def unit_of(cell: str) -> str:
    """Return the currency or the unit of a number."""
    match = NUMBER.fullmatch(cell)
    return f"{match['before'] or ''} {match['after']}".strip() if match else ""


def mark_shown(cells: Iterable[str]) -> str:
    """Return the decimal mark of the first number that leaves no doubt of it, if any does."""
    for digits in (digits_of(cell) for cell in cells if "." in cell or "," in cell):
        if (marks := re.findall("[.,]", digits)) and not DOUBTFUL.fullmatch(digits):
            return str(marks[-1] if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], ""))
    return ""


def kind_of(cell: str) -> Kind:
    """Return what a cell holds."""
    if cell.casefold() in _MISSING:
        return Kind.MISSING
    if not cell.isdecimal() and (TIMESTAMP.fullmatch(cell) or TIME_OF_DAY.fullmatch(cell)):
        return Kind.TIME
    kinds = {COMPACT: Kind.TIME, DAY: Kind.DAY, WEEKDAY: Kind.WEEKDAY, NUMBER: Kind.NUMBER}
    return next((kinds[pattern] for pattern in kinds if pattern.fullmatch(cell)), Kind.TEXT)


def key(name: str) -> str:
    """Return a name without its letter case and spacing, by which names match."""
    return re.sub(r"[\s\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def words(heading: str) -> str:
    """Return a heading as lower-case words, so that `RequestCount/5min` has five of them.

    A slash before a period is the word `per`. A sign such as `*` or `%` is a word too, since it
    changes what the numbers mean.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", heading))
    spaced = re.sub(rf"/\s*(?=(\d+ ?)?({PERIOD})\b)", " per ", spaced.casefold())
    return " ".join(re.findall(r"[^\W\d_]+|\d+|[*%^\xd7¢]", spaced))


def period_s(word: str) -> int | None:
    """Return the seconds of the period that a word names, if it names one."""
    return next((size for names, size in _PERIODS_S.items() if re.fullmatch(names, word)), None)
