"""Which columns of a table hold the prices under each term, and what a price is for."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import islice

from percore.inputs.columns import CURRENCY, PERIOD, Column, Kind, key, period_s, words
from percore.inputs.tables import Table
from percore.instance_types import ON_DEMAND, RESERVED, SPOT

# Each list of names is in the order of preference. A bare `price` is on demand.
_TYPES = ("instance ?type|api name", "instance( name)?|type|machine type")
_PRICES = {
    ON_DEMAND: ("on ?demand", ""),
    RESERVED: ("reserved|ri",),
    # The least that a spot price has been is not what one pays, so it is never taken.
    SPOT: ("spot( average| avg)?|(average|avg) spot", "spot max(imum)?"),
}
_FILLER = rf"\b(linux|prices?|costs?|rate|per|an?|in|instances?|no upfront|{PERIOD})\b"
_ANY_CODE = rf"^(?!({PERIOD})$)(?-i:[A-Z]{{3}})$"  # Alone, three capitals name a currency.
_CURRENCY = re.compile(rf"(?<![a-z])({CURRENCY}|kr|zł)(?![a-z])|{_ANY_CODE}", re.IGNORECASE)
_LENGTH_OF_RESERVATION = re.compile(r"(?<!per )\b[13] (years?|yrs?|y)\b")
_PRICE_WORD = re.compile(r"price|cost|spot|reserved|demand|saving|hourly|monthly|^ri\b", re.I)
_UNIT_COLUMN = re.compile(r"(price |billing |time )?(units?|period|per|uom)|billed|currency")
_LARGE_BYTES = 20 * 2**20  # One region's offer file has hundreds of megabytes.
# A plain Linux instance has these values, in whichever of the columns an offer file has.
_PLAIN_OFFER = {
    "unit": "hrs",
    "operatingsystem": "linux",
    "tenancy": "shared",
    "preinstalledsw": "na",
    "capacitystatus": "used",
    "marketoption": "ondemand",
    "locationtype": "awsregion",
    "licensemodel": "nolicenserequired",
    # This is the shortest reservation, and its whole cost is in its hourly price.
    "leasecontractlength": "1yr",
    "purchaseoption": "noupfront",
    "offeringclass": "standard",
}


def shortened(path: str, wanted: Collection[str]) -> str | None:
    """Return the header of a large offer file from AWS, and its rows for some types; or None."""
    if not os.path.isfile(path) or os.path.getsize(path) < _LARGE_BYTES:
        return None
    names = re.compile(b"|".join(re.escape(key(name).encode()) for name in wanted))
    with open(path, "rb") as file:
        if b"PricePerUnit" not in (top := b"".join(islice(file, 6))):
            return None
        rows = (line for line in file if b"Linux" in line and names.search(line))
        return b"".join([top, *rows]).decode(errors="replace")


def plain_offers(table: Table, notes: list[str]) -> Table:
    """Return AWS's offer file as a table with a column for each term, and any other as it is."""
    terms, prices, types = map(table.named, ("TermType", "PricePerUnit", "Instance Type"))
    if not (terms and prices and types):
        return table
    rows = [row for row, name in enumerate(types.cells) if name and prices.cells[row].strip("0.,")]
    for name, value in _PLAIN_OFFER.items():
        if column := table.named(name):
            rows = [row for row in rows if key(column.cells[row]) in ("", value)]
    columns = list(filter(None, [types, table.named("currency")]))
    for term in ("OnDemand", "Reserved"):
        pairs = zip(terms.cells, prices.cells, strict=True)
        cells = [price if key(offered) == key(term) else "" for offered, price in pairs]
        columns.append(replace(prices, name=term, cells=cells))
    notes.append("AWS's offers are for shared Linux; reserved is 1 year, standard, no upfront.")
    return replace(table, columns=columns, above=()).at(rows)


def find(table: Table) -> tuple[Column, dict[str, Column]]:
    """Return the column of instance types, and that of each term's prices."""
    types = _matching({column: words(column.name) for column in table.columns}, _TYPES)
    priced = [column for column in table.columns if is_price(column.name)]
    headings = {c: unexplained(re.sub(r"\(.*\)|\[.*\]", "", c.name)) for c in priced}
    prices = {term: _matching(headings, patterns) for term, patterns in _PRICES.items()}
    for columns in (types, prices[ON_DEMAND]):
        if not columns:
            raise table.refusal("needs a header with the columns instance_type and price_per_hour")
        if columns[1:]:
            twins = " and ".join(repr(column.name) for column in columns)
            raise table.refusal(f"has the columns {twins}; keep one of them")
    prices[RESERVED].sort(key=lambda column: "3" in column.name)  # The shortest term is taken.
    return types[0], {term: columns[0] for term, columns in prices.items() if columns}


def _matching(headings: dict[Column, str], patterns: tuple[str, ...]) -> list[Column]:
    """Return the columns that match the first pattern that any does, and the hourly of those."""
    each = ([c for c in headings if re.fullmatch(pattern, headings[c])] for pattern in patterns)
    found = next(filter(None, each), [])
    return [column for column in found if hours_in(column.name) == {1}] or found


def is_price(heading: str) -> bool:
    """Return whether a heading is that of some kind of price."""
    return bool(_PRICE_WORD.search(heading) or re.search(CURRENCY, heading.upper()))


def unused(table: Table, used: list[Column]) -> list[str]:
    """Return the headings of the other columns of prices, and then of any other numbers."""
    priced = [column for column in table.columns if is_price(column.name)]
    return [repr(c.name) for c in dict.fromkeys(priced + table.numbers()) if c not in used]


def heading_units(table: Table, column: Column) -> list[str]:
    """Return the currency and the period that a column's heading names."""
    terms = "|".join(pattern for patterns in _PRICES.values() for pattern in patterns)
    # An annual reservation may be priced by the year or by the hour.
    is_annual = re.search("(?=.*reserved).*(annual|yearly)", key(column.name))
    if is_annual or not re.fullmatch(terms, unexplained(column.name)):
        raise table.refusal(
            f"needs whole currency an hour, or for another period, under {column.name!r}; "
            "head that column as in on_demand (USD per month)"
        )
    return [currency_in(column.name), *filter(period_s, _words(column.name).split())]


def unit_columns(table: Table) -> list[Column]:
    """Return the columns that give each row's currency or period."""
    evident = [column for column in table.of_kind(Kind.TEXT) if hours_in(column.cells[0])]
    evident = [column for column in evident if not unexplained(column.cells[0])]
    return [c for c in table.columns if _UNIT_COLUMN.fullmatch(words(c.name)) or c in evident]


def hours_in(phrase: str) -> set[float]:
    """Return the hours of each period that a heading or a cell names."""
    return {seconds / 3600 for seconds in map(period_s, _words(phrase).split()) if seconds}


def currency_in(phrase: str) -> str:
    """Return the currency that a heading or a cell names, if it does."""
    return found[0] if (found := _CURRENCY.search(phrase)) else ""


def _words(phrase: str) -> str:
    said = words(_CURRENCY.sub(" ", phrase))
    return _LENGTH_OF_RESERVATION.sub("", said) if re.search(r"reserved|\bri\b", said) else said


def unexplained(phrase: str) -> str:
    """Return the words that are left beside a currency, a period and words such as `price`."""
    return " ".join(re.sub(_FILLER, "", _words(phrase)).split())
