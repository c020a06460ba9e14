"""Which columns of a table hold the instance types, and their prices under each term."""

from __future__ import annotations

import re
from dataclasses import dataclass

from percore import text
from percore.errors import UsageError
from percore.inputs import tables
from percore.instance_types import ON_DEMAND, RESERVED, SPOT, TERMS

# Each list of names is in the order of preference.
_TYPES = ("instancetype|apiname", "instance(name)?|type|machinetype")
_PER_HOUR = "(usd|eur|gbp)?((price|cost|usd|eur)(per)?(hour|hr|h)|hourly(price|cost|rate))"
_FILLER = "(?:linux|price|cost|rate|usd|eur|gbp|per|hourly|hour|hr|h|instances?|noupfront)*"
_PRICES = {
    ON_DEMAND: (_PER_HOUR, f"{_FILLER}ondemand{_FILLER}"),
    RESERVED: (f"{_FILLER}(reserved|ri){_FILLER}",),
    # The least that a spot price has been is not what one pays.
    SPOT: tuple(
        f"{_FILLER}spot{which}{_FILLER}" for which in ("(average|avg)?", "max(imum)?", "min(imum)?")
    ),
}
_OTHER_UNITS = re.compile(
    r"cent|¢|month|year|day|daily|week|annual|second|minute|cpu|\d|%|discount|(?<!no.)(?<!no)upfront",
    re.IGNORECASE,
)
_LOOKS_LIKE_A_PRICE = re.compile("price|cost|spot|reserved|demand|saving|hourly")


@dataclass(frozen=True)
class Columns:
    """The place of each column in a header."""

    types: int
    prices: dict[str, int]

    def described(self, header: list[str], used: dict[str, int], path: str) -> list[str]:
        """Say which columns were taken, and which others of prices were not."""
        taken = [f"{header[i]!r} as {term.replace('_', ' ')}" for term, i in used.items()]
        notes = [f"From {path}: the prices in {text.listed(taken)}."]
        unused = [i for i, cell in enumerate(header) if is_price([cell]) and i not in used.values()]
        if unused:
            notes[0] += f" Not used: {text.listed([repr(header[index]) for index in unused], 6)}."
        if RESERVED in set(self.prices) - set(used):
            notes[0] += " Reserved prices count with --traffic."
        if SPOT in set(self.prices) - set(used):
            notes[0] += " Spot prices count with --spot-share."
        return notes


def is_header(row: list[str]) -> bool:
    """Return whether a row names the columns of instance types and of on-demand prices."""
    return bool(_matching(row, _TYPES) and _matching(row, _PRICES[ON_DEMAND]))


def is_price(cells: list[str]) -> bool:
    """Return whether any of these headings is that of some kind of price."""
    return any(_LOOKS_LIKE_A_PRICE.search(tables.column_name(cell)) for cell in cells)


def of(header: list[str], path: str) -> Columns:
    """Return a header's columns. Of several for reserved prices, it takes the shortest term."""
    types, prices = _matching(header, _TYPES), {t: _matching(header, _PRICES[t]) for t in TERMS}
    for columns in (types, prices[ON_DEMAND]):
        if len(columns) > 1:
            twins = " and ".join(repr(header[index]) for index in columns)
            raise UsageError(f"{path} has the columns {twins}; keep one of them")
    prices[RESERVED].sort(key=lambda index: "3" in header[index])
    return Columns(types[0], {term: columns[0] for term, columns in prices.items() if columns})


def is_hourly(heading: str) -> bool:
    """Return whether a heading allows that its prices are whole currency for an instance-hour."""
    return not _OTHER_UNITS.search(_without_term(heading))


def _without_term(heading: str) -> str:
    """Return a heading without the length of a reservation, which is no period of its price."""
    return re.sub(r"[13][\s_-]*(years?|yrs?|y)(?![a-z])", "", heading, flags=re.IGNORECASE)


def _matching(header: list[str], patterns: tuple[str, ...]) -> list[int]:
    """Return the columns that match the first pattern that any does."""
    names = [re.sub("(usd|eur|gbp)$", "", tables.column_name(_without_term(c))) for c in header]
    each = ([i for i, name in enumerate(names) if re.fullmatch(own, name)] for own in patterns)
    return next(filter(None, each), [])
